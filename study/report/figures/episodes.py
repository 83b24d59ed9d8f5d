"""The figures of an agent that learns its environment's dynamics."""

import pandas as pd

from study.analysis.problem import Problem, without_posthoc
from study.report.figures import captions
from study.report.figures.chart import Chart
from study.report.figures.drawing import Drawing
from study.report.figures.palette import INK
from study.report.figures.rates import MOST_LAYERS
from study.report.figures.scales import LOWEST_RATE, log_y_axis, rate_y_axis
from study.report.figures.summaries import floored, means, medians, on_shared_seeds
from study.report.layers import spaced
from study.report.numbers import rate

_LOWEST_VARIANCE = 1e-7
"""The lowest variance on an axis. Without dropout only rounding errors are left below it."""
_PROBED = {
    "probe_epistemic": "model's doubt\n(epistemic var.)",
    "probe_aleatoric": "assumed noise\n(aleatoric var.)",
    "probe_error": "model's\nsquared error",
}
_POINT = ["method", "episode"]


def learning_curves(problem: Problem) -> Drawing | None:
    """Draw each episode's return, above the uncertainty and the error of the agent's model."""
    episodes = on_shared_seeds(problem.base(problem.selection.episodes))
    if episodes.empty:
        return None
    probed = episodes.probe_epistemic.notna().all()
    variances = _PROBED if probed else {"epistemic": _PROBED["probe_epistemic"]}
    returns = means(episodes, _POINT, "return")
    by_seed = episodes.drop_duplicates(["seed", "episode"]).assign(method="random policy")
    random = means(by_seed, _POINT, "random_return")
    summaries = {column: medians(episodes, _POINT, column) for column in variances}

    chart = Chart(problem, height=1.6 + 1.1 * len(variances))
    top, *others = chart.panels(rows=1 + len(variances))
    chart.curves(top, returns, "episode")
    baseline = top.plot(
        random.episode, random.value, color=INK, linestyle=":", marker=".", label="random policy"
    )
    top.set_ylabel("return\nhigher is better")
    for ax, (column, summary) in zip(others, summaries.items(), strict=True):
        chart.curves(ax, floored(summary, _LOWEST_VARIANCE), "episode")
        ax.set_ylabel(variances[column])
        log_y_axis(ax)
    others[-1].set_xlabel("episode")
    others[-1].locator_params("x", integer=True, min_n_ticks=1)
    chart.figure.align_ylabels()
    chart.legend(returns.method, baseline)

    tables = {"return": pd.concat([returns, random])} | summaries
    data = pd.concat(tables, names=["quantity"]).reset_index(level=0)
    caption = captions.sentences(
        "At the top, each episode's summed reward.",
        captions.means_note(returns),
        "Below, the medians of what the agent's model says about transitions that it has not "
        f"trained on, in standardised units. Values under {_LOWEST_VARIANCE:g} are drawn there.",
        captions.left_out(problem, returns.method, "it played no episode"),
    )
    changes = (
        f"{chart.label(str(method))} from {captions.number(rows.value.iloc[0])} to "
        f"{captions.number(rows.value.iloc[-1])}"
        for method, rows in returns.groupby("method", sort=False)
    )
    alt = (
        f"The return and the model's uncertainty by episode on {problem.name}. From the first "
        f"episode to the last, the return goes: {'; '.join(changes)}. A random policy averages "
        f"{captions.number(random.value.mean())}."
    )
    return Drawing(chart.figure, data, caption, alt)


def rates_by_episode(problem: Problem) -> Drawing | None:
    """Draw a panel for each layer, of the rate that each episode's model ended with."""
    rates = without_posthoc(problem.base(problem.selection.episode_rates))
    rates = on_shared_seeds(rates[rates.groupby("method").p.transform("max") > 0])
    if rates.empty:
        return None
    layers = spaced(list(rates.layer.unique()), MOST_LAYERS)
    data = medians(rates[rates.layer.isin(layers)], ["layer", *_POINT], "p")
    chart = Chart(problem, height=2)
    panels, last = chart.panels(columns=len(layers)), int(data.episode.max())
    for ax, layer, title in zip(panels, layers, chart.layer_titles(layers), strict=True):
        chart.curves(ax, floored(data[data.layer == layer], LOWEST_RATE), "episode")
        ax.set(title=title, xlabel="episode", xticks=sorted({1, last}))
        ax.margins(x=0.12)
    rate_y_axis(panels[0])
    chart.legend(data.method)

    caption = captions.sentences(
        "Each layer's dropout rate in the model that planned each episode.",
        captions.medians_note(data),
        captions.some_layers(layers, rates.layer.nunique()),
        captions.left_out(problem, data.method, "no dropout rates of its own"),
    )
    final = (
        f"{chart.label(str(method))}: {', '.join(map(rate, rows.value))}"
        for method, rows in data[data.episode == last].groupby("method", sort=False)
    )
    alt = (
        f"Each layer's dropout rate by episode on {problem.name}. The rates in episode {last}, by "
        f"layer. {'; '.join(final)}."
    )
    return Drawing(chart.figure, data, caption, alt)
