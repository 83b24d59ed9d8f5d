"""Draws the figure of docs/results-camvid.md: `concrete` by the weight of its entropy term.

It reads the stored runs, and trains nothing. Run it with `python -m benchmarks.entropy_figure`.
"""

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.paths import FIGURES
from benchmarks.tables.camvid import stored, swept_values
from study.report.figures.palette import looks
from study.report.figures.style import PAPER
from study.store.tables import StudyTables

PICTURE = FIGURES / "entropy-camvid.png"
PANELS = {"calibration_rmse": "calibration RMSE (lower is better)", "miou": "mIoU (%)"}
BASELINES = {"fixed": "fixed rate of 0.2", "none": "no dropout"}
LOOKS = looks(["concrete", *BASELINES])


def sampled_runs(study: str) -> pd.DataFrame:
    """Return a study's scores under sampling, with the mIoU in percent."""
    runs = StudyTables.of(stored(study)).results.query("inference == 'mc'")
    return runs.assign(miou=100 * runs.miou)


def draw_panel(ax: Axes, score: str, swept: pd.DataFrame, baselines: pd.DataFrame) -> None:
    """Draw one score: each seed, their mean at each weight, and the baselines' means as levels."""
    means = swept.groupby("weight")[score].mean()
    color = LOOKS["concrete"].color
    ax.plot(means.index, means, color=color, label="concrete, mean")
    ax.plot(swept.weight, swept[score], label="concrete, one seed", **LOOKS["concrete"].point)
    for method, label in BASELINES.items():
        level = baselines[baselines.method == method][score].mean()
        ax.axhline(level, color=LOOKS[method].color, dashes=LOOKS[method].dashes, label=label)
    ax.set(xscale="log", xlabel="weight of the entropy term", ylabel=PANELS[score])
    ax.set_xticks(means.index, [f"{weight:g}" for weight in means.index])
    ax.minorticks_off()


def main() -> None:
    swept = sampled_runs("camvid-entropy")
    weights = swept_values(stored("camvid-entropy"), "kl.entropy_weight")
    swept = swept.assign(weight=swept.condition.map(weights))
    baselines = sampled_runs("camvid-cpu")
    with rc_context(PAPER):
        figure = Figure(figsize=(6, 2.6), layout="constrained")
        calibration, overlap = figure.subplots(1, 2)
        draw_panel(calibration, "calibration_rmse", swept, baselines)
        draw_panel(overlap, "miou", swept, baselines)
        calibration.set_ylim(bottom=0)
        handles, _ = calibration.get_legend_handles_labels()
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
        figure.savefig(PICTURE, dpi=250, metadata={"Software": None})


if __name__ == "__main__":
    main()
