"""The pool's values, against SciPy's distributions and against its members' own predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats

from study import load_model
from study.likelihoods.gaussian import Mixture
from study.likelihoods.student import StudentMixture
from study.saved_models.pooling import InTargetUnits, PooledNumbers
from tests import examples
from tests.helpers import TINY, record

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:These are the study", "ignore:Missing values"),
]
ROWS = 6


def member(generator, samples, dof, centre, scale):
    """Return a member, and by row its samples' means, deviations and SciPy distribution."""
    # The members agree on the first row, and disagree more on each later one.
    means = generator.normal(0, 0.1, (samples, ROWS)) + generator.normal() * np.arange(ROWS) / 2
    means += (1e6 - centre) / scale
    variances = generator.uniform(0.5, 1.5, (samples, ROWS))
    parts = torch.tensor(means).float(), torch.tensor(variances).float()
    mixture = StudentMixture(*parts, torch.full((samples, 1), dof)) if dof else Mixture(*parts)
    unit = stats.t(dof, scale=np.sqrt(1 - 2 / dof)) if dof else stats.norm()
    described = centre + scale * means, scale * np.sqrt(variances), unit
    return InTargetUnits(mixture, centre, scale), described


def test_members_with_their_own_scalers_likelihoods_and_samples_mix_as_scipy_says():
    generator = np.random.default_rng(0)
    kinds = [(1, None, 1e6, 20.0), (7, 4.0, 1e6 + 9, 25.0), (3, 12.0, 1e6 - 5, 18.0)]
    members, described = zip(*(member(generator, *kind) for kind in kinds), strict=True)
    pooled, targets = PooledNumbers(members), 1e6 + generator.normal(0, 30, ROWS)
    found, nll = pooled.arrays(), pooled.nll(torch.tensor(targets))

    factors = []
    for row in range(ROWS):
        parts = [(means[:, row], deviations[:, row], unit) for means, deviations, unit in described]
        disagreement = np.var([means.mean() for means, _, _ in parts])
        aleatoric = np.mean([np.mean(deviations**2) for _, deviations, _ in parts])
        own = aleatoric + np.mean([means.var() for means, _, _ in parts])
        factors.append(max(own - 2 * disagreement, 2 * disagreement) / own)
        stretch = np.sqrt(factors[-1])
        parts = [(m.mean() + stretch * (m - m.mean()), stretch * d, u) for m, d, u in parts]

        def excess(y, share, parts=parts):
            return np.mean([u.cdf((y - m) / d).mean() for m, d, u in parts]) - share

        density = np.mean([np.mean(u.pdf((targets[row] - m) / d) / d) for m, d, u in parts])
        assert nll[row].item() == pytest.approx(-np.log(density), abs=1e-4)
        for name, share in (("lower_95", 0.025), ("upper_95", 0.975)):
            expected = optimize.brentq(excess, 9e5, 11e5, args=(share,))
            assert found[name][row] == pytest.approx(expected, abs=0.01)
        mean = np.mean([means.mean() for means, _, _ in parts])
        assert found["prediction"][row] == pytest.approx(mean, abs=1e-3)
        assert found["aleatoric"][row] == pytest.approx(aleatoric, rel=1e-5)
        assert found["epistemic"][row] == pytest.approx(own - aleatoric + disagreement, rel=1e-4)
    assert min(factors) < 0.9 < 1.1 < max(factors), "both narrowing and widening were tested"


def test_calibrated_members_give_a_pool_that_covers_95_percent():
    """Each member errs by itself, and knows by how much. Their plain mixture covers 97%."""
    generator, rows, error = torch.Generator().manual_seed(0), 20_000, 0.15
    means = error**0.5 * torch.randn(10, 1, rows, generator=generator)
    members = [InTargetUnits(Mixture(m, torch.full_like(m, 1 + error)), 0.0, 1.0) for m in means]
    found, targets = PooledNumbers(members).arrays(), torch.randn(rows, generator=generator).numpy()
    covered = (found["lower_95"] <= targets) & (targets <= found["upper_95"])
    assert covered.mean() == pytest.approx(0.95, abs=0.007)


def pool_and_members(folder, frame, target, method, *settings):
    frame.to_csv(folder / "t.csv", index=False)
    data = {"t": {"table": str(folder / "t.csv"), "target": target}}
    source = {**TINY, "data": data, "datasets": "t", "seeds": 3, "methods": [method]}
    record(folder / "study", *settings, source=source)
    models = [load_model(folder / "study", seed=seed) for seed in (None, 0, 1, 2)]
    pool, *members = (model.predict(frame) for model in models)
    return pool, members


@pytest.mark.parametrize("method", ["concrete-heldout+scaled", "boosting", "fixed"])
def test_a_pool_of_numbers_has_the_moments_of_its_members(method, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch.nn import Linear\nbuild = lambda a, b: Linear(a, b)"
    )
    model = f"{tmp_path}/net.py:build" if method == "fixed" else "mlp"
    pool, members = pool_and_members(tmp_path, examples.orders(), "cost", method, f"models={model}")
    means = np.array([each.prediction for each in members])
    assert means.std(0).min() > 0
    np.testing.assert_allclose(pool.prediction, means.mean(0))
    np.testing.assert_allclose(pool.aleatoric, np.mean([each.aleatoric for each in members], 0))
    within = np.mean([each.epistemic for each in members], 0)
    np.testing.assert_allclose(pool.epistemic, within + means.var(0))
    assert list(pool.test_row) == list(np.all([each.test_row for each in members], 0))


def test_a_conformal_interval_holds_what_most_members_intervals_hold(tmp_path):
    pool, members = pool_and_members(tmp_path, examples.houses(300), "price", "none+conformal")
    for end in ("lower_95", "upper_95"):
        assert np.isfinite(pool[end]).all()
        np.testing.assert_allclose(pool[end], np.median([each[end] for each in members], 0))


def test_an_interval_keeps_the_length_that_its_members_got_for_a_skew(tmp_path):
    frame = examples.houses(300)
    frame["price"] = np.random.default_rng(0).lognormal(0, 1, 300)
    pool, members = pool_and_members(
        tmp_path, frame, "price", "linear", "likelihood=recentred-gaussian"
    )
    assert (pool.upper_95 >= np.mean([each.upper_95 for each in members], 0) - 1e-9).all()
    assert (pool.upper_95 - pool.prediction).mean() > 1.1 * (pool.prediction - pool.lower_95).mean()


def test_a_pool_of_classes_averages_probabilities_and_votes_on_sets(tmp_path):
    frame = examples.houses(300)
    pool, members = pool_and_members(tmp_path, frame, "town", "fixed+conformal", "train.steps=100")
    mean = sum(each.filter(like="probability_") for each in members) / 3
    pd.testing.assert_frame_equal(pool.filter(like="probability_"), mean, rtol=1e-5)
    assert list("probability_" + pool.prediction) == list(mean.idxmax(axis=1))
    aleatoric = np.mean([each.aleatoric for each in members], 0)
    np.testing.assert_allclose(pool.aleatoric, aleatoric, atol=1e-6)
    np.testing.assert_allclose(pool.epistemic, stats.entropy(mean, axis=1) - aleatoric, atol=1e-5)
    votes = sum(
        each.set_95.str.get_dummies(" | ").reindex(columns=frame.town.unique(), fill_value=0)
        for each in members
    )
    assert votes.isin([1, 2]).any(axis=None)
    expected = [set(row.index[row >= 2]) for _, row in votes.iterrows()]
    assert [set(filter(None, each.split(" | "))) for each in pool.set_95] == expected
