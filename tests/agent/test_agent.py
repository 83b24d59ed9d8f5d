"""The model-based agent: its planner, its dynamics model, and its place in a study."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from datamodules.catalog import DATASETS
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from study.agent import dynamics
from study.agent.agent import _episode, live
from study.agent.planner import Planner
from study.analysis.selection import Selection
from study.config.loading import load_study
from study.core.progress import Progress
from study.core.specs import STOP, FitSpec, Given
from study.engines import fitting, heartbeat
from study.report.build import build_report
from study.store.folder import StudyFolder
from tests.helpers import record, setup_of, tiny

pytest.importorskip("gymnasium")
PENDULUM = DATASETS["pendulum"].load(None)
BRIEF = "datasets=pendulum", "agent={episodes: 2, horizon: 1, candidates: 2, particles: 1}"


def true_effects(causes):
    """Pendulum's equations, from Gymnasium's documentation."""
    cosine, sine, speed, torque = causes.T
    angle = np.arctan2(sine, cosine)
    new_speed = (speed + (15 * sine + 3 * torque) * 0.05).clip(-8, 8)
    new_angle = angle + 0.05 * new_speed
    reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    changes = np.cos(new_angle) - cosine, np.sin(new_angle) - sine, new_speed - speed
    return np.stack([*changes, reward], axis=1)


def test_with_the_true_dynamics_the_planner_swings_up_and_a_random_policy_does_not():
    bounds = np.array([-2.0]), np.array([2.0])
    planner = Planner(true_effects, bounds, load_study({}).agent, np.random.default_rng(0))
    with PENDULUM.make() as environment:
        planned, random = (_episode(environment, Member(0), 1, p) for p in (planner, None))
    np.testing.assert_allclose(planned.effects, true_effects(planned.causes), atol=1e-4)
    assert planned.causes[0, :3].tolist() == random.causes[0, :3].tolist()
    assert planned.effects[-50:, -1].mean() > -0.3 > -2 > random.effects[-50:, -1].mean()


def test_the_model_learns_every_effect_in_its_own_units():
    causes = np.random.default_rng(0).normal(size=(400, 2))
    effects = np.stack([100 * causes[:, 0], 0.01 * causes.sum(1) + 5], axis=1)
    setup = setup_of(PENDULUM, tiny("train.steps=800", "model.hidden=32", "length_scale=0"))
    model = dynamics.Dynamics(setup, FitSpec(0), dynamics.Transitions(causes, effects))
    model.load({f"0/{name}": tensor for name, tensor in model.fit()[1].items()})
    assert (np.abs(model.sample(causes) - effects).mean(0) < 0.1 * effects.std(0)).all()


def test_the_probes_are_scored_in_their_own_units_with_the_noise_apart():
    generator = np.random.default_rng(0)
    causes, noise = generator.normal(size=(2, 1500, 2))
    effects = np.array([100, 0.01]) * (causes + 0.5 * noise) + 5
    both = dynamics.Transitions(causes, effects)
    keys = "train.steps=1500", "model.hidden=64", "length_scale=0", "test.samples=200"
    setup = setup_of(PENDULUM, tiny(*keys, "train.batch_size=64", "likelihood=gaussian"))
    model = dynamics.Dynamics(setup, FitSpec(0, "elbo", Given(0.02)), both[:1000])
    model.load({f"0/{name}": tensor for name, tensor in model.fit()[1].items()})
    probes = both[1000:][np.flatnonzero(np.abs(causes[1000:]).max(1) < 1)]  # A narrower spread.
    found, variances = model.probe(probes), probes.effects.var(0)
    share = (np.array([50, 0.005]) ** 2 / variances).mean()
    assert found["probe_aleatoric"] == pytest.approx(share, rel=0.2)
    assert found["probe_error"] == pytest.approx(share, rel=0.2)
    samples = np.stack([model.sample(probes.causes) for _ in range(200)])
    assert found["probe_epistemic"] == pytest.approx((samples.var(0) / variances).mean(), rel=0.2)
    assert found["probe_epistemic"] > 0


def test_an_agent_refits_with_n_updated_and_is_recorded_like_any_run(tmp_path, monkeypatch):
    sizes, fit = [], fitting.fit

    def counting(setup, *arguments, **options):
        if "engine" not in options:  # A worker's warm-up names its engine.
            sizes.append(setup.dataset.info.train_rows)
        return fit(setup, *arguments, **options)

    monkeypatch.setattr(fitting, "fit", counting)
    tidy, _ = record(tmp_path, *BRIEF, "methods=concrete", "seeds=1")
    assert sizes == [4 * 180, 4 * 360]  # Four effects for nine tenths of the transitions.
    mc = tidy.results.iloc[0]
    assert (mc.trainings, mc.steps, mc["return"]) == (2, 40, tidy.episodes["return"].iloc[-1])
    assert mc.epistemic == tidy.episodes.epistemic.iloc[-1]
    assert (tidy.episodes.probe_epistemic > 0).all()
    assert not record(tmp_path, source=tmp_path)[1]
    build_report(Selection([StudyFolder(tmp_path)]), tmp_path / "report")
    figures = {path.stem for path in tmp_path.glob("report/figures/*")}
    assert {"episodes-pendulum", "episode-rates-pendulum"} <= figures


def test_an_agent_learns_from_as_many_transitions_as_it_is_allowed(tmp_path):
    keys = *BRIEF, "methods=concrete", "seeds=1", "agent.transitions=20", "keep_models=all"
    record(tmp_path, *keys)
    (path,) = tmp_path.glob("checkpoints/*")
    state = load_file(path)
    with PENDULUM.make() as environment:
        first = _episode(environment, Member(0), 0)
    assert (len(state["seen causes"]), len(state["new causes"])) == (40, 200)
    np.testing.assert_array_equal(state["seen causes"][:20], first.causes[5::10])


def test_a_diverged_model_ends_the_agent_and_a_search_is_refused(tmp_path):
    tidy, _ = record(tmp_path, *BRIEF, "train.lr=1e30", "seeds=1")
    assert set(tidy.results.status) == {"diverged"}
    with pytest.raises(InputError, match="control task"):
        record(tmp_path, *BRIEF, "methods=search")


@pytest.mark.slow
@pytest.mark.parametrize(("optimiser", "engine"), [("adam", "stack"), ("rmsprop", "lightning")])
def test_an_agent_trains_on_either_engine_and_reports_its_progress(
    optimiser, engine, tmp_path, monkeypatch
):
    monkeypatch.setattr(heartbeat, "_SECONDS", 0)
    short = "agent={episodes: 2, horizon: 1, candidates: 2, particles: 1, probes: 0}"
    setup = setup_of(PENDULUM, tiny(short, f"train.optimiser={optimiser}"))
    fit, _ = live(setup, FitSpec(0, "elbo", Given(0.1)), tmp_path)
    assert (fit.status, fit.engine.partition("-")[0]) == ("ok", engine)
    progress = Progress.read(tmp_path)  # From the last step of the second model.
    assert (progress.share, progress.fit.checks) == (1, fit.checks[:1])
    (tmp_path / STOP).touch()
    with pytest.raises(RuntimeError, match="has stopped"):
        live(setup, FitSpec(0), tmp_path)
