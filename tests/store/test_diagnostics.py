import math
from types import SimpleNamespace

import pandas as pd
import pytest

from study.analysis.robustness import robustness
from study.core.records import Check, Fit
from study.store.diagnostics import diagnose
from study.store.runs import Arm, Run
from study.store.tables import CELL

LEARNED, SEARCHED = {"init_p": 0.1}, {"search.low": 0.001, "search.high": 0.5}


def run(settings, path, kept=0):
    checks = [Check(step=25 * (i + 1), nll=1.0, rates=rates) for i, rates in enumerate(path)]
    fit = Fit(start_rates=path[0], checks=checks, kept=kept)
    method = "concrete" if settings is LEARNED else "search" if settings else "none"
    arm = Arm(dataset="d", model="m", method=method, condition="base", settings=settings, runs={})
    return Run(arm, 0, [fit], fit, [fit], None)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (run(LEARNED, [[0.1], [0.3], [0.2], [0.21]]), []),
        (run(LEARNED, [[0.1], [0.1], [0.1], [0.15]]), ["p-moving"]),
        (run(LEARNED, [[0.1], [1e-3], [1e-5], [1e-7]]), ["p-collapsed"]),
        (run(LEARNED, [[1e-7, 0.3]] * 4), []),
        (run({}, [[0.0]] * 4, kept=3), ["best-step-last"]),
        (run(SEARCHED, [[0.0011]] * 4), ["p-at-bound"]),
        (run(SEARCHED, [[0.02, 0.45]] * 4), ["p-at-bound"]),
        (run(SEARCHED, [[0.02]] * 4), []),
    ],
)
def test_diagnostics(case, expected):
    assert diagnose(case) == expected


def test_robustness_is_the_spread_across_starts_and_collapse_is_not_robust():
    rows = [
        ("d", "m", "live", "base", 0, 0.5, 1.0),
        ("d", "m", "live", "base", 1, 0.2, 2.0),
        ("d", "m", "live", "base", 2, 0.9, 50.0),  # It lacks the other start, so it is left out.
        ("d", "m", "live", "init_p=0.5", 0, 0.2, 1.2),
        ("d", "m", "live", "init_p=0.5", 1, 0.2, 2.4),
        ("d", "m", "live", "refit=true", 0, 0.9, 9.0),
        ("d", "m", "dead", "base", 0, 1e-6, 1.0),
        ("d", "m", "dead", "init_p=0.5", 0, 1e-6, 1.0),
        ("d", "m", "unswept", "base", 0, 0.1, 1.0),
    ]
    table = pd.DataFrame(rows, columns=[*CELL, "p_last", "nll"])
    tidy = SimpleNamespace(
        results=table.assign(inference="mc", status="ok"),
        dropout=table.drop(columns="nll").assign(layer="input", p=table.p_last + 0.05),
    )
    live, dead = robustness(tidy).itertuples()
    assert (live.nll_spread, live.logit_spread) == pytest.approx((0.3, math.log(4) / 2))
    assert (live.collapsed, dead.collapsed) == (False, True)
    assert (live.saved_low, live.saved_high) == pytest.approx((0.25, 0.4))
    assert (live.p_low, live.p_high) == pytest.approx((0.2, 0.35))
