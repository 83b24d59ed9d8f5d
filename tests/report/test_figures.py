"""The figures plot the right numbers, name what they leave out, and can be read."""

from itertools import combinations
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

from study.analysis.options import parse_options
from study.analysis.problem import problems
from study.analysis.recommendation import recommend
from study.analysis.selection import Selection
from study.methods import METHODS
from study.posthoc import STEPS
from study.report.figures import style
from study.report.figures.catalog import plots
from study.report.figures.files import save_figures
from study.report.figures.overview import overview
from study.report.figures.palette import looks
from study.store.folder import StudyFolder
from tests.helpers import record
from tests.report import made_up
from tests.report.layout import drawings, layout_faults
from tests.report.made_up import WOBBLE

CAMVID = Path(__file__).parents[2] / "docs/results/camvid-cpu"
LONG = "A very long label for the method that we propose in this paper, with its $variant$"
MAIN = ("constant", "none+scaled", "search", "concrete-heldout")


def opened(folder, *options):
    return Selection([StudyFolder(folder)], parse_options(options))


def drawn(selection, kind):
    problem = problems(selection)[0]
    with style.for_report():
        return plots(problem)[kind].draw(problem)


def runs_of(selection, method, condition="base"):
    return [r for r in selection.runs if (r.arm.method, r.arm.condition) == (method, condition)]


def nlls(runs):
    return [run.scores["mc"].metrics["nll"] for run in runs]


def has_line(ax, x, y):
    points = np.column_stack([x, y])
    lines = (line.get_xydata() for line in ax.lines)
    return any(line.shape == points.shape and np.allclose(line, points) for line in lines)


def texts(figure):
    return {" ".join(text.get_text().split()) for text in figure.findobj(Text)}


def faults(selection):
    found = {name: layout_faults(drawing.figure) for name, drawing in drawings(selection)}
    return {name: each for name, each in found.items() if each}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    methods = "methods=constant,none,search,concrete"
    record(folder, methods, "sweep.init_p=0.01,0.5", "seeds=3", "search.prune=false", "shift=gap")
    return folder


@pytest.fixture(scope="module")
def study(folder):
    return opened(folder)


def test_quality_plots_each_mean_at_its_compute_and_rings_the_recommended_method(study):
    (ax,) = drawn(study, "quality").figure.axes
    one_training = fmean(run.chosen.passes for run in runs_of(study, "none"))
    points = {}
    for method in ("none", "search", "concrete"):
        runs = runs_of(study, method)
        x = fmean(sum(fit.passes for fit in run.fits) for run in runs) / one_training
        y, error = fmean(nlls(runs)), stdev(nlls(runs)) / 3**0.5
        points[method] = [x, y]
        assert has_line(ax, [x], [y])
        assert has_line(ax, [x, x], [y - error, y + error])
    (ring,) = (line for line in ax.lines if line.get_markersize() > 10)
    assert ring.get_xydata()[0] == pytest.approx(points[recommend(problems(study)[0]).method])


def test_a_score_that_is_far_behind_is_written_out_and_does_not_squeeze_the_others():
    offsets = {"constant": 50, "none+scaled": 0.1}
    study = made_up.selection({"d": 0.01 * WOBBLE}, methods=MAIN, offsets=offsets)
    figure = drawn(study, "quality").figure
    assert figure.axes[0].get_ylim()[1] < 7
    assert "Constant prediction (off scale: 54.5)" in texts(figure)


def test_the_overview_and_the_forest_show_paired_gains():
    study = made_up.selection({"d": 0.01 * WOBBLE - 0.2}, methods=MAIN)
    drawing = overview(study)
    gains, compute = ([bar.get_width() for bar in ax.patches] for ax in drawing.figure.axes)
    assert (gains, compute) == (pytest.approx([0, 1, 1.2]), pytest.approx([1, 3, 1]))
    assert {"Recommended: Learned rates (held-out)", "+1.2", "3.0"} <= texts(drawing.figure)
    assert "Learned rates (held-out) +1.2 for 1.0 trainings" in drawing.alt
    (ax,) = drawn(study, "paired").figure.axes
    names = [" ".join(label.get_text().split()) for label in ax.get_yticklabels()]
    assert names[:2] == ["Optuna search", "No dropout, calibrated"]
    assert has_line(ax, [-0.2], ax.get_yticks()[:1])
    assert has_line(ax, [-1.2], ax.get_yticks()[1:2])


def test_costs_count_every_trial_and_break_even_is_in_trainings():
    study = made_up.selection({"d": 0.01 * WOBBLE + 0.5}, stack=2)
    compute, seconds = (
        [b.get_width() for b in ax.patches] for ax in drawn(study, "cost").figure.axes
    )
    assert (compute, seconds) == ([3, 1], [1.5, 1])
    drawing = drawn(study, "break-even")
    (ax,) = drawing.figure.axes
    assert "trainings" in ax.get_xlabel()
    assert has_line(ax, [1, 2, 3], [5.5, 5.5, 4.5])
    assert has_line(ax, [1], [5])
    assert "first reaches that at trial 3" in drawing.alt


def test_each_start_has_a_line_of_its_own_and_its_saved_models_are_marked(study):
    drawing = drawn(study, "rates")
    assert {"start 0.01", "start 0.1", "start 0.5", "saved model"} <= texts(drawing.figure)
    for layer, ax in enumerate(drawing.figure.axes):
        for condition in ("init_p=0.01", "base", "init_p=0.5"):
            fits = [run.chosen for run in runs_of(study, "concrete", condition)]
            steps = [0, *(check.step for check in fits[0].checks)]
            paths = [[f.start_rates[layer], *(c.rates[layer] for c in f.checks)] for f in fits]
            assert has_line(ax, steps, np.median(paths, axis=0))
            step = median(fit.best.step for fit in fits)
            assert has_line(ax, [step], [median(fit.best.rates[layer] for fit in fits)])
        curves = [line for line in ax.lines if len(line.get_xdata()) > 2]
        assert len({line.get_color() for line in curves}) == 3
    keys = drawing.figure.legends[0].get_lines()[:3]
    styles = [{(ln.get_color(), ln.get_linestyle()) for ln in lines} for lines in (keys, curves)]
    assert styles[0] == styles[1]


def test_calibration_has_a_panel_for_each_method_with_its_distance_from_the_diagonal(study):
    drawing = drawn(study, "reliability")
    panels = {" ".join(ax.get_title().split()[:-2]): ax for ax in drawing.figure.axes}
    assert len(panels) == 3
    for method in ("none", "search", "concrete"):
        curves = [run.scores["mc"].reliability for run in runs_of(study, method)]
        expected, observed = curves[0].expected, np.mean([c.observed for c in curves], axis=0)
        assert has_line(panels[study.method_label(method)], expected, observed - expected)
    assert "Not shown (it ignores the inputs): Constant prediction." in drawing.caption


def test_retention_the_sweep_and_the_gap_summarise_the_runs(study):
    runs = runs_of(study, "concrete")
    errors = np.mean([run.scores["mc"].retention for run in runs], axis=0)
    assert has_line(drawn(study, "retention").figure.axes[0], range(10, 101, 10), errors)
    starts = [runs_of(study, "concrete", c) for c in ("init_p=0.01", "base", "init_p=0.5")]
    top, first_layer, *_ = drawn(study, "sweep-init_p").figure.axes
    scores = [fmean(nlls(each)) for each in starts]
    rates = [median(run.chosen.best.rates[0] for run in each) for each in starts]
    assert has_line(top, range(3), scores)
    assert has_line(first_layer, range(3), rates)
    gaps = [run for run in study.all_runs if run.arm.shift and run.arm.method == "concrete"]
    ends = median(nlls(runs)), median(nlls(gaps))
    assert has_line(drawn(study, "gap").figure.axes[0], [0, 1], ends)


def test_the_landscape_shows_how_far_each_trial_is_behind_its_seeds_best(study):
    expected = [
        (max(trial.start_rates[0], 0.001), trial.validation_loss - run.chosen.validation_loss)
        for run in runs_of(study, "search")
        for trial in run.trials
    ]
    (dots,) = drawn(study, "landscape").figure.axes[1].collections
    np.testing.assert_allclose(dots.get_offsets(), expected, atol=1e-9)


def test_each_figure_is_saved_with_its_data_and_its_words(folder, tmp_path):
    study = opened(folder, "methods=none")
    pictures = {each.kind: each for each in save_figures(problems(study)[0], tmp_path)}
    assert {f"figures/{path.name}" for path in tmp_path.iterdir()} == {
        name for picture in pictures.values() for name in picture.files
    }
    score = fmean(nlls(runs_of(study, "none")))
    assert pd.read_csv(tmp_path / "quality-diabetes.csv").nll.item() == pytest.approx(score)
    assert f"{score:.2f}" in pictures["quality"].alt
    assert pictures["quality"].section == "summary"


def test_each_method_is_drawn_or_named_in_the_caption():
    offsets = {"constant": 5, "fixed": np.nan, "concrete": [0.1, np.nan]}
    methods = [*MAIN, "none", "fixed", "concrete", "late", "annealed", "ensemble", "linear"]
    study = made_up.selection({"d": 0.01 * WOBBLE}, methods=methods, offsets=offsets)
    for kind in ("quality", "paired", "cost", "retention"):
        drawing = drawn(study, kind)
        shown = {*drawing.data.method, *drawing.data.get("against", ())}
        assert "Not shown (every run diverged or crashed): Fixed rate." in drawing.caption
        for method in set(methods) - shown:
            assert study.method_label(method) in drawing.caption.partition("Not shown")[2]
    assert "Concrete Dropout (5 seeds failed)" in texts(drawn(study, "quality").figure)
    assert "over the 5 seeds that all have" in drawn(study, "retention").caption


def test_the_check_of_the_layout_finds_each_kind_of_fault():
    figure = Figure((2, 1))
    for x, y, text, size in (0.1, 0.5, "one", 8), (0.15, 0.5, "two", 8), (0.95, 0.1, "out", 6):
        figure.text(x, y, text, size=size)
    assert layout_faults(figure) == [
        "too small: 'out'",
        "cut off: 'out'",
        "overlap: 'one' and 'two'",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("width", [2.5, 3.4])
def test_long_labels_are_neither_cut_off_nor_on_top_of_each_other(folder, width):
    labels = [f"labels.{name}={LONG} {name}" for name in ("diabetes", "search", "concrete")]
    assert faults(opened(folder, f"width={width}", *labels)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 4])
def test_many_methods_with_nearly_equal_scores_can_be_read(seeds):
    methods = [*METHODS, "none+scaled", "none-slow+scaled", "mine.Net@search"]
    assert faults(made_up.selection({"d": 0.01 * WOBBLE[:seeds]}, methods=methods)) == {}


def test_a_study_without_a_score_has_an_overview_that_says_so():
    offsets = dict.fromkeys(["none", "concrete"], np.nan)
    study = made_up.selection({"d": WOBBLE}, methods=list(offsets), offsets=offsets)
    ((name, drawing),) = drawings(study)
    assert name == "overview"
    assert "No result yet" in texts(drawing.figure)
    assert layout_faults(drawing.figure) == []


def test_a_sweep_of_long_values_shows_both_uncertainties_and_can_be_read(tmp_path):
    record(tmp_path, "methods=none,concrete", "sweep.model.hidden=[4,4,4,4],[12,12,12,12,12]")
    drawing = drawn(study := opened(tmp_path), "sweep-model.hidden")
    variances = [run.scores["mc"].metrics["epistemic"] for run in runs_of(study, "concrete")]
    rows = drawing.data.query("quantity == 'epistemic' and method == 'concrete'")
    assert pytest.approx(median(np.sqrt(variances))) in list(rows.value)
    assert layout_faults(drawing.figure) == []


@pytest.mark.slow
def test_a_segmentations_figures_can_be_read():
    assert faults(opened(CAMVID)) == {}


def test_the_figures_of_frames_and_of_shifts_can_be_read(tmp_path):
    study = "datasets=shapes", "models=segnet", "model.width=4", "train.steps=4", "seeds=1"
    record(tmp_path, *study, "methods=concrete", "train.batch_size=2", "shift=blur")
    found = dict(drawings(selection := opened(tmp_path)))
    (run,) = selection.runs
    scores = [*nlls([run]), *(each["mc"]["nll"] for each in run.shifted["blur"].shifted)]
    assert has_line(found["shift-shapes"].figure.axes[0], range(6), scores)
    assert layout_faults(found["shift-shapes"].figure) == []
    assert layout_faults(found["panel-shapes"].figure) == []


@pytest.mark.slow
def test_an_agents_figures_show_its_returns_and_can_be_read(tmp_path):
    pytest.importorskip("gymnasium")
    agent = "agent={episodes: 2, horizon: 1, candidates: 2, particles: 1}"
    record(tmp_path, "datasets=pendulum", agent, "methods=concrete", "seeds=1")
    (run,) = (study := opened(tmp_path)).runs
    returns = [episode.reward for episode in run.chosen.episodes]
    assert has_line(drawn(study, "episodes").figure.axes[0], [1, 2], returns)
    assert faults(study) == {}


def test_every_method_has_its_own_marker_and_its_own_colour():
    bases = [*METHODS, *(f"mine.Net{number}" for number in range(5))]
    found = looks([*bases, *(f"{base}+{step}" for base in bases for step in STEPS)])
    assert len({(look.marker, look.fillstyle) for look in found.values()}) == len(found)
    assert len({found[name].color for name in bases}) == len(bases)
    assert all(found[f"{name}+scaled"].dashes != found[name].dashes for name in METHODS)
    assert looks(["search"])["search"] == found["search"], "whatever else the study holds"


# Viénot, Brettel and Mollon (1999), for linear RGB: each matrix makes red and green one channel.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.1124, 0.8876, 0], [0.1124, 0.8876, 0], [0.0040, -0.0040, 1]],
    "deuteranopia": [[0.2928, 0.7072, 0], [0.2928, 0.7072, 0], [-0.0223, 0.0223, 1]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def cielab(colour, vision):
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = TO_XYZ @ (np.array(vision) @ linear).clip(0, 1) / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISION)
def test_the_usual_methods_colours_stay_apart_for_colour_blind_readers(vision):
    usual = [*MAIN, "linear", "boosting", "none", "none-slow+scaled", "fixed", "concrete", "late"]
    seen = {name: cielab(look.color, VISION[vision]) for name, look in looks(usual).items()}
    distances = {(a, b): np.linalg.norm(seen[a] - seen[b]) for a, b in combinations(usual, 2)}
    assert {pair: d for pair, d in distances.items() if d < 15} == {}


def test_a_search_that_may_be_dropped_is_not_called_undecided():
    study = made_up.selection({"d": 0.05 * WOBBLE - 0.05}, methods=MAIN)
    assert drawn(study, "paired").data.set_index("method").word["search"] == "no better"


def test_the_overview_marks_failed_seeds_and_speaks_only_of_methods_that_it_has():
    drawing = overview(made_up.selection({"d": [-1.0, np.nan, np.nan]}, methods=MAIN))
    texts = [" ".join(text.get_text().split()) for text in drawing.figure.findobj(Text)]
    assert "Learned rates (held-out) (failed on 2 of 3 seeds)" in texts
    assert "your own" not in drawing.caption
