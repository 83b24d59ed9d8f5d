from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import verdicts as simulation
from study.analysis.statistics import Comparison, interval_level
from study.analysis.verdicts import either_is_better, is_as_good
from study.report.numbers import Estimate, significant

DIFFERENCES = [0.02, 0.05, -0.01, 0.04, 0.03, 0.06, 0.00, 0.05, 0.02, 0.04]


def test_the_correlated_t_test_on_a_worked_case():
    found = Comparison.of(DIFFERENCES, correlation=0.1, rope=0.01)
    assert list(found.chances.values()) == pytest.approx([0.001951, 0.041204, 0.956845], abs=1e-6)
    assert found.interval == pytest.approx((0.006502, 0.053498), abs=1e-6)
    assert found.verdict == "undecided"  # The interval reaches into the region.
    assert Comparison.of(DIFFERENCES, 0.1, 0.006).verdict == "worse"
    assert Comparison.of(DIFFERENCES, 0.1, 0.006, lower_is_better=False).verdict == "better"


def test_on_a_fixed_split_it_is_the_paired_t_test():
    expected = stats.ttest_1samp(DIFFERENCES, 0).confidence_interval()
    assert Comparison.of(DIFFERENCES, 0.0, 0.01).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([0.0] * 3, "equivalent"),
        ([0.0] * 2, "undecided"),
        ([1.0] * 2, "worse"),
        ([-1.0], "undecided"),
        ([-1, 1], "undecided"),
    ],
)
def test_no_spread_and_few_seeds(differences, verdict):
    assert Comparison.of(differences, 0.1, 0.01).verdict == verdict


def test_two_equal_methods_are_seldom_called_different():
    """Each of two regressions sees one of two equally useful columns, on 20 resampled splits."""
    generator, corrected, naive = np.random.default_rng(0), [], []
    for _ in range(300):
        x = generator.normal(size=(200, 2))
        y = x.sum(1) + generator.normal(size=200)
        orders = generator.permuted(np.tile(np.arange(200), (20, 1)), axis=1)
        train, test = orders[:, :180], orders[:, 180:]
        slopes = (x[train] * y[train, None]).sum(1) / (x[train] ** 2).sum(1)
        errors = ((x[test] * slopes[:, None] - y[test, None]) ** 2).mean(1)
        for calls, correlation in ((corrected, 0.1), (naive, 0.0)):
            found = Comparison.of(errors[:, 0] - errors[:, 1], correlation, rope=0.05)
            calls.append(found.verdict in ("better", "worse"))
    assert np.mean(corrected) < 0.1
    assert np.mean(naive) > 2.5 * np.mean(corrected)


def test_more_seeds_decide_only_what_the_overlap_allows():
    fixed, resampled = (Comparison(0.0, 0.12, 20, correlation, 0.05) for correlation in (0.0, 0.1))
    assert fixed.forecast(-0.05, 0.95).chance > 0.7 > 0.2 > resampled.forecast(-0.05, 0.95).chance


@pytest.mark.slow
@pytest.mark.parametrize("world", simulation.WORLDS)
def test_over_all_looks_few_decided_answers_are_wrong(world):
    assert 0.01 < max(simulation.wrong_shares(world, trials=20_000).values()) <= 0.05


@pytest.mark.parametrize("world", ["normal", "fixed split"])
def test_the_rounds_decide_a_difference_of_two_deviations(world):
    assert simulation.decided_shares(world, trials=2_000)["auto"] >= 0.9


@pytest.mark.parametrize("seeds", [2, 5])
def test_the_simulation_gives_the_answers_that_a_study_would(seeds):
    """The simulation works on arrays, and so repeats the rules. Wide errors make many decided."""
    noise = simulation.errors("normal", seeds, 200, 3)
    noise += np.random.default_rng(0).normal(0, 20, (3, 200, 1))
    found = simulation.wrong_trials(noise, [simulation.Look(seeds, "once")], 0.1)

    def compared(differences, gain):
        level = interval_level("once", True, seeds)
        return replace(Comparison.of(differences - gain, 0.1, 1.0), level=level)

    assert found.any().all()
    for trial, (baseline, learned, searched) in enumerate(noise.transpose(1, 0, 2)):
        both = [compared(learned - baseline, 1), compared(searched - baseline, 1)]
        verdict = is_as_good(compared(learned - searched, -1))
        assert list(found.iloc[trial]) == [
            either_is_better(both)[0] == "yes",
            either_is_better(both[:1])[0] == "no",
            verdict == "stop-searching",
            verdict == "keep-searching",
        ]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 5])
def test_the_forecast_holds_as_often_as_it_says(seeds):
    forecasts = simulation.forecasts(seeds, trials=500)
    assert forecasts.held.mean() == pytest.approx(forecasts.said.mean(), abs=0.06)


@pytest.mark.parametrize(
    ("mean", "error", "text"),
    [
        (2.34567, 0.0312, "2.346 ± 0.031"),
        (341.26, 27.8, "341 ± 28"),
        (0.5, 0.0996, "0.50 ± 0.10"),
        (-0.0001, 0.3, "0.00 ± 0.30"),
        (2.34567, np.nan, "2.35"),
        (np.nan, np.nan, "\N{EN DASH}"),
    ],
)
def test_digits_follow_the_error(mean, error, text):
    assert str(Estimate(mean, error)) == text


def test_the_standard_error_skips_missing_seeds():
    found = Estimate.of(pd.Series([*DIFFERENCES, np.nan]))
    assert found == pytest.approx((np.mean(DIFFERENCES), stats.sem(DIFFERENCES)))
    assert [significant(v, 2) for v in (0.000512, 12345.6, 0)] == ["0.00051", "12,346", "0"]
