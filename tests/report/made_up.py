"""Studies whose scores are made up, so that their verdicts are known."""

from types import SimpleNamespace

import numpy as np

from datamodules.core.descriptions import DatasetInfo
from study.analysis.options import parse_options
from study.analysis.selection import Selection
from study.core.records import Check, Evaluation, Fit, Reliability, Scores
from study.methods import method_for
from study.store.runs import Arm, Manifest, Run

AWKWARD = r"=<b>a_1</b> | $\bad{ 5% & #~^*"
SEEDS = np.arange(10.0)  # Seeds differ far more than methods do, so only pairing can tell.
WOBBLE = np.tile([1.0, -1.0], 5)
DATA = {"refit": False, "metric": "nll", "inference": "mc", "validation.rows": 18}
BUDGET = {"train.steps": 100, "train.batch_size": 16, "train.lr": 0.01}
SETTINGS = {
    "searched": {**BUDGET, "search.shared": False, "search.low": 0.001, "search.high": 0.5},
    "learned": {**BUDGET, "init_p": 0.1},
    "control": BUDGET,
    "reference": {},
}


CONTROLS = ("constant", "none+scaled")
OFFSETS = {"constant": 5.0, "none+scaled": 1.0}


def result(nll, seconds=1.0, stack=1, network=True, **metrics):
    """A fit and its evaluation. Without an NLL it was not tested, and with NaN it diverged."""
    if nll is not None and np.isnan(nll):
        return result(None, seconds=0.01)[0].model_copy(update={"status": "diverged"}), None
    course = {"layers": ["input"], "start_rates": [0.03], "kept": 0}
    course["checks"] = [Check(step=100, nll=0.0, rates=[0.03])]
    fit = Fit(
        seconds=seconds,
        stack=stack,
        passes=100 * network,
        device="cpu",
        **course if network else {},
    )
    if nll is None:
        return fit, None
    curve = Reliability(expected=[], observed=[], counts=[])
    scores = Scores(metrics={"nll": nll, **metrics}, reliability=curve, retention=[0] * 10)
    return fit, Evaluation(scores={"mc": scores, "mean": scores})


def selection(
    gaps,
    *options,
    methods=("search", "concrete-heldout"),
    fixed_split=False,
    stack=1,
    offsets=OFFSETS,
    level=SEEDS,
    mious=None,
):
    """For each dataset, the other methods' NLL less a search's, which improves in trials 1 and 3.

    A reference is no network: it has no layers, steps or budget. The controls' gaps are
    `offsets`. With `mious`, the search's and the others', the task is a segmentation.
    """
    runs, arms = [], []
    for dataset, gap in gaps.items():
        for method in methods:
            role = method_for(method).role
            arm = Arm(
                dataset=dataset,
                model="mlp",
                method=method,
                condition="base",
                settings=DATA | SETTINGS[role],
                runs=dict.fromkeys(range(len(gap)), ""),
            )
            arms.append(arm)
            for seed, base in enumerate(level[: len(gap)]):
                more = {"miou": mious[role != "searched"]} if mious else {}
                nll = base + (np.resize(offsets[method], 20) if method in offsets else gap)[seed]
                trials = [result(each, 0.5, stack, **more) for each in (base + 1, None, base)]
                trials *= role == "searched"
                results = trials or [result(nll, network=role != "reference", **more)]
                fits, (last, evaluation) = [fit for fit, _ in results], results[-1]
                tested = {number: found for number, (_, found) in enumerate(trials) if found}
                runs.append(
                    Run(arm, seed, fits, last, [last], evaluation, fits[: len(trials)], tested)
                )
    info = DatasetInfo(
        *(("segmentation", "", 1, ("a", "b")) if mious else ("regression", "", 1, ())),
        72,
        18,
        10,
        fixed_split,
    )
    manifest = Manifest(
        name="s",
        config={},
        datasets=dict.fromkeys(gaps, info),
        arms=arms,
        redone={},
        data_dir=None,
    )
    return of_runs(manifest, runs, options)


def of_runs(manifest, runs, options=()):
    folder = SimpleNamespace(manifest=manifest, finished_runs=lambda gaps: [] if gaps else runs)
    return Selection([folder], parse_options(options))


def changed(study, change):
    """Return the study with each run changed, or left out where that gives None."""
    return of_runs(study.manifest, [run for run in map(change, study.runs) if run])
