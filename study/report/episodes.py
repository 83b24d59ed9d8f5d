"""The figures of an agent that learns its environment's dynamics."""

from matplotlib.figure import Figure

from study.analysis.problem import Problem, without_posthoc
from study.report import style


def learning_curves(problem: Problem) -> Figure | None:
    episodes = problem.base(problem.selection.episodes)
    if episodes.empty:
        return None
    chart = style.Chart(problem, rows=2, height=3.8)
    returns, uncertainty = chart.axes
    chart.lines(returns, episodes, "episode", "return", errorbar="se")
    random = episodes.groupby("episode").random_return.mean()
    baseline = returns.plot(random, color="0.4", linestyle=":", label="random policy")
    returns.set(ylabel="return\n(summed reward)")
    chart.lines(uncertainty, episodes, "episode", "epistemic", errorbar="se")
    uncertainty.set(ylabel="epistemic variance\n(standardised)", xlabel="episode")
    if (episodes.epistemic > 0).all():
        uncertainty.set(yscale="log")
        style.plain_log_ticks(uncertainty.yaxis)
    uncertainty.locator_params("x", integer=True)
    return chart.with_legend(episodes.method, baseline)


def rates_by_episode(problem: Problem) -> Figure | None:
    rates = without_posthoc(problem.base(problem.selection.episode_rates)).query("p > 0")
    if rates.empty:
        return None
    rates = rates.assign(p=rates.p.clip(lower=style.LOWEST_RATE))
    chart = style.Chart(problem, columns=rates.layer.nunique())
    for ax, layer in zip(chart.axes, rates.layer.unique(), strict=True):
        chart.lines(
            ax, rates[rates.layer == layer], "episode", "p", estimator="median", errorbar=("pi", 50)
        )
        ax.set(title=layer, xticks=sorted({1, rates.episode.max()}))
    style.rate_axis(chart.axes[0])
    return chart.with_legend(rates.method)
