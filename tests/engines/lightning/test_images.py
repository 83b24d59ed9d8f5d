"""Training on frames, where a network is a stack of one."""

import pytest
import torch

from datamodules.builtin import camvid, shapes
from datamodules.catalog import DATASETS
from datamodules.core.seeding import Member
from study import kl_divergence
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core import pictures
from study.core.specs import Given, Setup, Training
from study.training.checks import History
from study.training.fitting import build_module
from study.training.job import train
from study.training.module import StackModule
from study.training.networks import layer_names
from tests.helpers import ALL_METHODS, TINY, record

SMALL = (
    "train.steps=9",
    "train.batch_size=2",
    "validation.checks=3",
    "test.samples=2",
    "model.width=4",
)


def setup(*overrides, model="segnet", frames=4):
    scenes = shapes.load().sample(frames)
    own = Setup(scenes, model, with_budget(load_study(TINY, SMALL + overrides), scenes.info))
    scenes.prepare(own.loading())
    return own


def module(own, learning, rate=0.2):
    return build_module(own, learning, [History(Member(0), [rate] * len(layer_names(own)), 9)])


@pytest.fixture
def few_shapes(monkeypatch):
    few = DATASETS["shapes"]._replace(load=lambda _: shapes.load().sample(4))
    monkeypatch.setitem(DATASETS, "shapes", few)


def test_every_method_trains_and_scores_frames(tmp_path, few_shapes):
    study = "datasets=shapes", "models=segnet", "seeds=1", "search.trials=2", "ensemble.size=2"
    tidy, _ = record(tmp_path, *study, *SMALL, f"methods={ALL_METHODS}", "refit=true")
    assert set(tidy.results.status) == {"ok"}
    assert tidy.results.miou.between(0, 1).all()
    learned = tidy.dropout[tidy.dropout.method.str.startswith("concrete")]
    assert len(learned) == 12
    assert ((learned.p_last - learned.p_start).abs() > 1e-4).all()


def test_the_shapes_are_learned_and_the_examples_show_them():
    own = setup("train.steps=60", "train.batch_size=4", model="densenet-small", frames=40)
    (outcome,) = train(own, [Training(0, "fixed", Given((0.02,)))])
    scores = outcome.scores["mc"]
    assert scores.metrics["miou"] > 0.5  # One class everywhere would give about 0.1.
    shown = {name: pictures.decode(text) for name, text in scores.examples[0].pictures.items()}
    assert (shown["truth"] == own.dataset.test[6].read()[1]).all()
    assert (shown["prediction"] == shown["truth"]).mean() > 0.7


def test_methods_start_from_the_same_weights_and_leave_the_global_seed_alone():
    before = torch.get_rng_state()
    none, learned = module(setup(), "off", 0.0), module(setup(), "elbo")
    torch.testing.assert_close(none.stack.weight_parameters(), learned.stack.weight_parameters())
    learned.loss(*next(learned.data.train_batches()))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("frames", [4, 8])
def test_loss_less_mean_nll_is_kl_over_the_labelled_pixels(frames, float64):
    own = module(setup("train.precision=float32", frames=frames), "elbo")
    x, y = next(own.data.train_batches())
    with own.stack.noise_for("one draw"):
        loss = own.loss(x, y)
    with own.stack.noise_for("one draw"):
        nll = torch.nn.functional.cross_entropy(
            own.stack(x, "relaxed"), y.flatten(1), ignore_index=255
        )
    kl = kl_divergence(own.stack.network, own.settings.length_scale)
    assert (loss - nll).item() == pytest.approx(kl.item() / (frames * 23 * 32))


def test_validation_frames_reach_neither_weights_nor_normalisation():
    own = module(setup(), "heldout")
    before = own.stack.snapshot(0)
    own._heldout_backward(*own.heldout_batch())
    own.validate()
    torch.testing.assert_close(own.stack.snapshot(0), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in own.stack.weight_parameters())
    assert all(logit.grad != 0 for logit in own.stack.logit_parameters())


@pytest.mark.parametrize(("learning", "rate"), [("off", 0.0), ("elbo", 0.2), ("heldout", 0.2)])
def test_an_interrupted_training_resumes_to_the_same_result(tmp_path, monkeypatch, learning, rate):
    own = setup("train.save_minutes=0", "images.crop=16", model="densenet-small")
    trainings, step, taken = [Training(0, learning, Given((rate,)))], StackModule.training_step, []
    (unbroken,) = train(own, trainings)

    def stop_in_the_sixth(self, batch):
        taken.append(self.steps_done)
        if len(taken) == 6:
            raise KeyboardInterrupt
        step(self, batch)

    monkeypatch.setattr(StackModule, "training_step", stop_in_the_sixth)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # Lightning would turn Ctrl-C off.
    with pytest.raises(KeyboardInterrupt):
        train(own, trainings, tmp_path)
    (resumed,) = train(own, trainings, tmp_path)
    assert taken == [0, 1, 2, 3, 4, 5, 5, 6, 7, 8]
    assert resumed.fits[0].checks == unbroken.fits[0].checks
    assert resumed.scores["mc"].metrics == unbroken.scores["mc"].metrics
    assert resumed.seconds > resumed.ended - resumed.started  # The first part is charged too.


def test_saved_states_go_once_their_job_is_recorded(tmp_path, few_shapes):
    record(tmp_path, "datasets=shapes", "models=segnet", "seeds=1", "train.save_minutes=0", *SMALL)
    assert list((tmp_path / "unfinished").iterdir()) == []


@pytest.mark.parametrize("real", [False, True])
def test_the_camvid_study_trains_and_scores_for_a_few_steps(tmp_path, monkeypatch, request, real):
    scenes = camvid.load(request.getfixturevalue("real_data")) if real else shapes.load()
    entry = DATASETS["camvid"]._replace(load=lambda _: scenes.sample(1))
    monkeypatch.setitem(DATASETS, "camvid", entry)
    short = "train.steps=2", "train.batch_size=1", "images.full_frames=0.5", "train.device=cpu"
    short += "validation={checks: 1, samples: 1}", "test.samples=2", "seeds=1", "sweep=null"
    short += "images.size=96,72", "images.crop=64", "methods=concrete"
    tidy, _ = record(tmp_path, *short, source="camvid")
    assert tidy.results.status.tolist() == ["ok", "ok"]
    assert (tidy.results.model == "densenet103").all()
    assert len(tidy.dropout) == 96
    assert (tidy.dropout.p_last != tidy.dropout.p_start).all()
