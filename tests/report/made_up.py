"""Studies whose scores are made up, so that their verdicts are known."""

from types import SimpleNamespace

import numpy as np

from datamodules.core.dataset import DatasetInfo
from study.analysis.options import parse_options
from study.analysis.selection import Selection
from study.core.records import Check, Fit, Outcome, Reliability, Scores
from study.methods import method_for
from study.store.runs import Arm, Manifest, Run

SEEDS = np.arange(10.0)  # Seeds differ far more than methods do, so only pairing can tell.
WOBBLE = np.tile([1.0, -1.0], 5)
DATA = {"refit": False, "metric": "nll", "inference": "mc", "validation.rows": 18}
BUDGET = {"train.steps": 100, "train.batch_size": 16}
SETTINGS = {
    "searched": {**BUDGET, "search.shared": False, "search.low": 0.001, "search.high": 0.5},
    "learned": {**BUDGET, "init_p": 0.1},
    "control": BUDGET,
    "reference": {},
}


def outcome(nll, seconds=1.0, stack=1, network=True):
    if nll is not None and np.isnan(nll):
        return outcome(None, seconds=0.01).model_copy(update={"status": "diverged"})
    layers, rates = ["input"] * network, [0.03] * network
    checks = [Check(step=100 * network, nll=0.0, rates=rates)]
    fit = Fit(status="ok", start_rates=rates, checks=checks, kept=0, seconds=seconds, stack=stack)
    curve = Reliability(expected=[], observed=[], counts=[])
    scores = {
        inference: Scores(metrics={"nll": nll}, reliability=curve, retention=[0] * 10)
        for inference in ("mc", "mean")
        if nll is not None
    }
    return Outcome(
        status="ok", layers=layers, fits=[fit], scores=scores, started=0, ended=1, device="cpu"
    )


def selection(gaps, *options, methods=("search", "concrete-heldout"), fixed_split=False, stack=1):
    """For each dataset, the other methods' NLL less a search's, which improves in trials 1 and 3.

    A reference is no network: it has no layers, steps or budget.
    """
    runs, arms = [], []
    for dataset, gap in gaps.items():
        for method in methods:
            role = method_for(method.partition("+")[0]).role
            arm = Arm(
                dataset=dataset,
                model="mlp",
                method=method,
                condition="base",
                settings=DATA | SETTINGS[role],
                runs=dict.fromkeys(range(len(gap)), ""),
            )
            arms.append(arm)
            for seed, base in enumerate(SEEDS[: len(gap)]):
                trials = [outcome(nll, 0.5, stack) for nll in (base + 1, None, base)]
                trials *= role == "searched"
                trainings = trials or [outcome(base + gap[seed], network=role != "reference")]
                runs.append(Run(arm, seed, trainings, trials, trainings[-1], trainings[-1], {}))
    info = DatasetInfo("regression", "", 1, (), 72, 18, 10, fixed_split)
    manifest = Manifest(
        name="s",
        config={},
        datasets=dict.fromkeys(gaps, info),
        arms=arms,
        redone={},
        data_dir=None,
    )
    folder = SimpleNamespace(manifest=manifest, finished_runs=lambda: runs)
    return Selection([folder], parse_options(options))
