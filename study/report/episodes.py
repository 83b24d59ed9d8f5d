"""The figures of an agent that learns its environment's dynamics."""

import seaborn as sns
from matplotlib.figure import Figure

from study.report import style
from study.report.problem import Problem


def learning_curves(problem: Problem) -> Figure | None:
    episodes = problem.base(problem.selection.episodes)
    if episodes.empty:
        return None
    methods = list(episodes.method.unique())
    figure, (returns, uncertainty) = problem.figure(rows=2, height=3.8)
    lines = style.method_lines(methods)
    sns.lineplot(episodes, x="episode", y="return", ax=returns, **lines, **style.ERROR_BAND)
    random = episodes.groupby("episode").random_return.mean()
    baseline = returns.plot(random, color="0.4", linestyle=":", label="random policy")
    returns.set(ylabel="return\n(summed reward)")
    sns.lineplot(episodes, x="episode", y="epistemic", errorbar=None, ax=uncertainty, **lines)
    uncertainty.set(ylabel="epistemic variance\n(standardised)", xlabel="episode")
    if (episodes.epistemic > 0).all():
        uncertainty.set(yscale="log")
        style.plain_log_ticks(uncertainty.yaxis)
    uncertainty.locator_params("x", integer=True)
    problem.legend(figure, methods, baseline)
    return figure


def rates_by_episode(problem: Problem) -> Figure | None:
    rates = problem.base(problem.selection.episode_rates).query("p > 0")
    if rates.empty:
        return None
    methods, layers = list(rates.method.unique()), list(rates.layer.unique())
    rates = rates.assign(p=rates.p.clip(lower=style.LOWEST_RATE))
    figure, axes = problem.figure(columns=len(layers))
    lines = {**style.method_lines(methods), "estimator": "median", "errorbar": None}
    for ax, layer in zip(axes, layers, strict=True):
        sns.lineplot(rates[rates.layer == layer], x="episode", y="p", ax=ax, **lines)
        ax.set(title=layer, xticks=sorted({1, rates.episode.max()}))
    style.rate_axis(axes[0])
    problem.legend(figure, methods)
    return figure
