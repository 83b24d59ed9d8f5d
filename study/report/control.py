"""The figures of an agent that learns its environment's dynamics."""

import seaborn as sns
from matplotlib.figure import Figure

from study.report import style
from study.report.subject import Subject


def learning_curves(subject: Subject) -> Figure | None:
    episodes = subject.base(subject.evidence.episodes)
    if episodes.empty:
        return None
    methods = list(episodes.method.unique())
    figure, (returns, uncertainty) = subject.figure(rows=2, height=3.8)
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
    subject.legend(figure, methods, baseline)
    return figure


def rates_by_episode(subject: Subject) -> Figure | None:
    rates = subject.base(subject.evidence.episode_rates).query("p > 0")
    if rates.empty:
        return None
    methods, layers = list(rates.method.unique()), list(rates.layer.unique())
    rates = rates.assign(p=rates.p.clip(lower=style.LOWEST_RATE))
    figure, axes = subject.figure(columns=len(layers))
    lines = {**style.method_lines(methods), "estimator": "median", "errorbar": None}
    for ax, layer in zip(axes, layers, strict=True):
        sns.lineplot(rates[rates.layer == layer], x="episode", y="p", ax=ax, **lines)
        ax.set(title=layer, xticks=sorted({1, rates.episode.max()}))
    style.rate_axis(axes[0])
    subject.legend(figure, methods)
    return figure
