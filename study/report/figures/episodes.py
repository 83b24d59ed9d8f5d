"""The figures of an agent that learns its environment's dynamics."""

from matplotlib.figure import Figure

from study.analysis.problem import Problem, without_posthoc
from study.report.figures import style

LOWEST_VARIANCE = 1e-7
"""A model that drops nothing is left with rounding errors, which would stretch the axis."""
_PROBED = {
    "probe_epistemic": "epistemic variance\n(probes)",
    "probe_aleatoric": "noise variance\n(probes)",
    "probe_error": "squared error\n(probes)",
}


def learning_curves(problem: Problem) -> Figure | None:
    episodes = problem.base(problem.selection.episodes)
    if episodes.empty:
        return None
    probed = episodes.probe_epistemic.notna().all()
    variances = _PROBED if probed else {"epistemic": "epistemic variance\n(new episode)"}
    chart = style.Chart(problem, rows=1 + len(variances), height=2.6 + 1.2 * len(variances))
    returns, *others = chart.axes
    chart.lines(returns, episodes, "episode", "return", errorbar="se")
    random = episodes.groupby("episode").random_return.mean()
    baseline = returns.plot(random, color="0.4", linestyle=":", label="random policy")
    returns.set(ylabel="return\n(summed reward)")
    for ax, (column, title) in zip(others, variances.items(), strict=True):
        episodes = episodes.assign(**{column: episodes[column].clip(lower=LOWEST_VARIANCE)})
        chart.lines(ax, episodes, "episode", column, estimator="median", errorbar=("pi", 50))
        ax.set(ylabel=title, yscale="log")
        style.plain_log_ticks(ax.yaxis)
    others[-1].set(xlabel="episode")
    others[-1].locator_params("x", integer=True)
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
