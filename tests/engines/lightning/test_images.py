"""The Lightning engine on segmentation: its gradients, optimisers, precision and resuming."""

from itertools import pairwise

import pytest
import torch

from benchmarks import cuda_paths
from datamodules.builtin import camvid, shapes
from datamodules.catalog import DATASETS
from datamodules.core.descriptions import Input
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from study import kl_divergence
from study.analysis.problem import problems
from study.analysis.selection import Selection
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core import pictures
from study.core.specs import FitSpec, Given
from study.engines import fitting
from study.engines.lightning import engine
from study.engines.lightning.module import DropoutModule
from study.engines.lightning.rules import GivenRates
from study.methods import METHODS
from study.models.building import build_network
from study.models.network import Network
from study.report.segmentation import iou_table
from study.store.folder import StudyFolder
from tests.helpers import ALL_METHODS, TINY, record, setup_of, train_and_test

pytestmark = pytest.mark.slow

SMALL = (
    "train.steps=9",
    "train.batch_size=2",
    "validation.checks=3",
    "test.samples=2",
    "model.width=4",
)
BY_ELEMENT = "kl.count=elements", "model.masks=element"
PUBLISHED = (
    *BY_ELEMENT,
    "model.statistics=batch",
    "train={optimiser: rmsprop, schedule: exponential, decay: 0.5, decay_steps: 2}",
    "images={full_frames: 0.3, zoom: 1.2, brightness: 1.5}",
)


def setup(*overrides, model="segnet", frames=4):
    images = shapes.load().sample(frames)
    return setup_of(images, with_budget(load_study(TINY, SMALL + overrides), images.info), model)


@pytest.fixture
def few_shapes(monkeypatch):
    few = DATASETS["shapes"]._replace(load=lambda _: shapes.load().sample(4))
    monkeypatch.setitem(DATASETS, "shapes", few)


def test_every_method_trains_and_scores_frames(tmp_path, few_shapes):
    study = "datasets=shapes", "models=segnet", "seeds=1", "search.trials=2", "ensemble.size=2"
    methods = ",".join(name for name in ALL_METHODS.split(",") if not METHODS[name].tables_only)
    tidy, _ = record(tmp_path, *study, *SMALL, f"methods={methods}", "refit=true")
    assert set(tidy.results.status) == {"ok"}
    assert tidy.results.miou.between(0, 1).all()
    learned = tidy.dropout[tidy.dropout.method.str.startswith("concrete")]
    assert len(learned) == 12
    assert ((learned.p_last - learned.p_start).abs() > 1e-4).all()


def test_the_shapes_are_learned_and_the_examples_show_them():
    dense = setup("train.steps=60", "train.batch_size=4", model="densenet-small", frames=40)
    scores = train_and_test(dense, FitSpec(0, "fixed", Given(0.02)))[1]["mc"]
    assert scores.metrics["miou"] > 0.5  # One class everywhere would give about 0.1.
    shown = {name: pictures.decode(text) for name, text in scores.examples[0].pictures.items()}
    assert (shown["truth"] == dense.dataset.test[6].read()[1]).all()
    assert (shown["prediction"] == shown["truth"]).mean() > 0.7


def test_methods_start_from_the_same_weights_and_leave_the_global_seed_alone():
    before, example = torch.get_rng_state(), Input((3, 24, 32))
    none, learned = (
        build_network(setup().network, example, Member(0), [p] * 6)[0] for p in (0, 0.2)
    )
    torch.testing.assert_close(none.weights(), learned.weights())
    learned(torch.ones(2, 3, 24, 32))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("frames", [4, 8])
def test_the_gradient_is_of_the_mean_nll_plus_kl_over_the_labelled_pixels(
    frames, float64, monkeypatch
):
    small, found = setup("train.steps=1", "train.clip=null", frames=frames), []

    def noting(self, optimiser):
        found.extend(weight.grad.clone() for weight in self.network.weights())

    monkeypatch.setattr(DropoutModule, "on_before_optimizer_step", noting)
    fitting.fit(small, [FitSpec(0, "elbo", Given(0.2))])
    data = small.dataset.datamodule(Member(0), small.network.loading())
    network, _ = build_network(small.network, data.input, Member(0), [0.2] * 6)
    x, y = next(data.train_batches())
    nll = torch.nn.functional.cross_entropy(network(x), y, ignore_index=255)
    loss = nll + kl_divergence(network, small.network.settings.length_scale) / (frames * 23 * 32)
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, network.weights())))


@pytest.mark.parametrize(("model", "data"), [("segnet", "shapes"), ("gpt", "characters")])
def test_the_weight_decay_at_fixed_rates_is_the_kl_terms_gradient(
    model, data, float64, monkeypatch
):
    keys = "train.steps=2", "validation.checks=1", "length_scale=30", "kl_weight=3", "model.width=4"
    small, found = cuda_paths._setup("cpu", data, model, *keys), []

    def noting(self, optimiser):
        found.append([weight.grad.clone() for weight in self.network.weights()])

    def by_autograd(self):
        (self.training.kl(30) / self.training.data.train_targets).backward()

    monkeypatch.setattr(DropoutModule, "on_before_optimizer_step", noting)
    fitting.fit(small, [FitSpec(0, "fixed", Given(0.3))])
    monkeypatch.setattr(GivenRates, "_decay_weights", by_autograd)
    fitting.fit(small, [FitSpec(0, "fixed", Given(0.3))])
    torch.testing.assert_close(found[:2], found[2:])


@pytest.mark.parametrize("crop", [None, 16])
def test_the_element_count_is_the_whole_frames_whatever_the_crop(crop, float64, monkeypatch):
    keys = *BY_ELEMENT, "train.steps=1", "length_scale=3", f"images.crop={crop or 'null'}"
    keys += ("kl.entropy_weight=1",)
    small, found, kl = setup(*keys, model="densenet-small"), [], Network.kl
    monkeypatch.setattr(Network, "kl", lambda *given: found.append(kl(*given)) or found[-1])
    fitting.fit(small, [FitSpec(0, "elbo", Given(0.2))])
    network, _ = build_network(small.network, Input((3, 24, 32)), Member(0), [0.2] * 16)
    network(torch.ones(2, 3, 24, 32))
    assert found[0].item() == pytest.approx(kl_divergence(network, 3, "elements").item())
    assert found[0].item() < kl_divergence(network, 3).item() - 1000


def test_rmsprop_decays_by_whole_epochs(float64, monkeypatch):
    seen = []

    def noting(self, optimiser):
        weight = self.network.network.classifier.weight
        seen.append((weight.detach().clone(), weight.grad.clone()))

    monkeypatch.setattr(DropoutModule, "on_before_optimizer_step", noting)
    keys = "train.steps=6", "train.warmup=0", "train.clip=null", "train.lr=0.01"
    fitting.fit(setup(*PUBLISHED[3:4], *keys), [FitSpec(0)])
    square = 0
    for step, ((before, gradient), (after, _)) in enumerate(pairwise(seen)):
        square = 0.9 * square + 0.1 * gradient**2
        lr = 0.01 * 0.5 ** (step // 2)
        torch.testing.assert_close(before - after, lr * gradient / (square.sqrt() + 0.001))


@pytest.mark.parametrize(("statistics", "is_blind"), [("running", False), ("batch", True)])
def test_batch_statistics_make_a_test_blind_to_a_frames_contrast(statistics, is_blind):
    spec, x = setup(f"model.statistics={statistics}").network, torch.randn(2, 3, 64, 64)
    network = build_network(spec, Input((3, 64, 64)), Member(0))[0].double().eval()
    assert torch.allclose(network(x.double()), network(2 * x.double()), atol=0.05) == is_blind
    torch.testing.assert_close(network(x[:1].double()), network(x.double())[:1])


def test_the_dilated_network_learns_the_shapes_from_a_quarter_of_their_pixels():
    keys = "train.steps=120", "train.batch_size=4", "model.width=16", "train.balance=1.1"
    dilated = setup(*keys, "train.lr=0.02", model="densenet-dilated", frames=40)
    assert train_and_test(dilated, FitSpec(0, "fixed", Given(0.02)))[1]["mc"].metrics["miou"] > 0.45


def test_a_users_method_is_refused_where_the_others_drop_outputs(tmp_path):
    (tmp_path / "mine.py").write_text("class Dropout: ...")
    with pytest.raises(InputError, match=r"model\.dropped=inputs"):
        record(tmp_path / "out", "datasets=shapes", f"methods={tmp_path}/mine.py:Dropout")


def test_counting_elements_of_channel_masks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Add model\.masks=element"):
        record(tmp_path, "datasets=shapes", "kl.count=elements")


def test_validation_frames_reach_neither_weights_nor_normalisation():
    """After one step, the held-out rule has moved the rates and nothing else."""
    one_step = setup("train.steps=1")
    fixed, heldout = (
        fitting.fit(one_step, [FitSpec(0, rule, Given(0.2))])[0][1] for rule in ("fixed", "heldout")
    )
    # The two rules round the weight penalty's gradient differently. A step moves a weight by 0.005.
    differing = {name for name in fixed if (fixed[name] - heldout[name]).abs().max() > 1e-6}
    assert differing == {name for name in fixed if name.endswith("logit")}
    assert {int(n) for name, n in heldout.items() if name.endswith("batches_tracked")} == {1}


@pytest.mark.parametrize(("rule", "learned"), [("fixed", False), ("elbo", True)])
def test_only_learned_rates_ask_for_a_gradient(monkeypatch, rule, learned):
    asked, step = set(), DropoutModule.training_step

    def noting(self, batch):
        asked.update(layer.logit.requires_grad for layer in self.network.layers.values())
        return step(self, batch)

    monkeypatch.setattr(DropoutModule, "training_step", noting)
    fitting.fit(setup("train.steps=1"), [FitSpec(0, rule, Given(0.2))])
    assert asked == {learned}


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float32])
def test_mixed_precision_is_the_trainers_and_stands_beside_the_hardware(monkeypatch, kind):
    monkeypatch.setattr(engine, "has_bfloat16", lambda _: kind == torch.bfloat16)
    monkeypatch.setattr(engine, "_try_bfloat16", lambda *_: None)  # It runs in float32 too.
    kinds, forward = set(), torch.nn.Conv2d.forward

    def noting(self, x):
        kinds.add((output := forward(self, x)).dtype)
        return output

    monkeypatch.setattr(torch.nn.Conv2d, "forward", noting)
    ((fit, _),) = fitting.fit(setup("train.steps=1"), [FitSpec(0, "heldout", Given(0.2))])
    assert (fit.status, kinds) == ("ok", {kind})
    assert fit.device.endswith(", bfloat16)") == (kind == torch.bfloat16)


@pytest.mark.parametrize(
    ("rule", "rate", "keys"),
    [("off", 0.0, ("train.optimiser=muon",)), ("elbo", 0.2, PUBLISHED), ("heldout", 0.2, ())],
)
def test_an_interrupted_training_resumes_to_the_same_result(
    tmp_path, monkeypatch, rule, rate, keys
):
    dense = setup("train.save_minutes=0", "images.crop=16", *keys, model="densenet-small")
    spec, step, taken = FitSpec(0, rule, Given(rate)), DropoutModule.training_step, []
    (unbroken,), expected = train_and_test(dense, spec)

    def stop_in_the_sixth(self, batch):
        taken.append(self.steps_done)
        if len(taken) == 6:
            raise KeyboardInterrupt
        return step(self, batch)

    monkeypatch.setattr(DropoutModule, "training_step", stop_in_the_sixth)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # Lightning would turn Ctrl-C off.
    with pytest.raises(KeyboardInterrupt):
        train_and_test(dense, spec, saves=tmp_path)
    (resumed,), scores = train_and_test(dense, spec, saves=tmp_path)
    assert taken == [0, 1, 2, 3, 4, 5, 5, 6, 7, 8]
    assert resumed.checks == unbroken.checks
    assert scores["mc"].metrics == expected["mc"].metrics
    assert resumed.seconds > resumed.ended - resumed.started  # The first part is charged too.
    ((ended, _),) = fitting.fit(dense, [spec], tmp_path)  # Stopped after its last save.
    assert (ended.checks, len(taken)) == (unbroken.checks, 10)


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
    (problem,) = problems(Selection([StudyFolder(tmp_path)]))
    assert "Published mIoU" not in iou_table(problem).header  # The frames are not the paper's.
    for arm in problem.base_arms:
        arm.settings["images.size"] = None
    assert "Published mIoU" not in iou_table(problem).header  # Nor is the training's length.
    for arm in problem.base_arms:
        arm.settings["train.steps"] = 100_000
    assert [row[-1] for row in iou_table(problem).rows] == ["67.2", "67.4"]
    assert (tidy.dropout.p_last != tidy.dropout.p_start).all()
