"""Runs every code path that differs on a GPU, at a tiny size: `python -m benchmarks.cuda_paths`.

It needs neither MLflow nor Optuna nor a download. Its exit status is 1 if a path fails. It ends
with `cuda_step`, which times a step of FC-DenseNet103 against a plain script's.
"""

import math
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from benchmarks import cuda_step
from datamodules.builtin import shapes
from datamodules.catalog import DATASETS
from datamodules.core.dataset import Dataset
from datamodules.core.devices import cuda_fault
from datamodules.core.hub import transformers
from datamodules.core.pretrained import Pretrained
from datamodules.core.seeding import Member
from datamodules.core.splits import Fixed
from datamodules.core.user_code import Code, is_code, is_pretrained
from datamodules.text.characters import Characters
from datamodules.text.texts import Texts
from study import LearnRates, convert, dropout_rates, mc_predict
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.records import Evaluation, Fit
from study.core.requests import Checkpoint, EvaluationRequest, FitRequest
from study.core.rules import RULES
from study.core.specs import FitSpec, Given, NetworkSpec, Setup, UserCode
from study.dropout.base import MaskRequest
from study.dropout.batched_masks import draw_masks
from study.dropout.layers import FixedDropout
from study.engines import fitting
from study.engines.machine import silence_lightning
from study.scheduling import jobs

_BRIEF = (
    *("train.steps=8", "train.batch_size=4", "train.compiled=false", "validation.checks=2"),
    *("validation.samples=2", "validation.rows=40", "test.samples=3", "model.width=8"),
    *("model.hidden=8,8", "model.depth=1", "model.context=8", "backbone.cell=4"),
    "agent={episodes: 1, horizon: 1, candidates: 2, particles: 1, probes: 10}",
)
_PUBLISHED = (
    *("kl.count=elements", "model.masks=element", "model.statistics=batch", "images.crop=16"),
    *("train.optimiser=rmsprop", "train.schedule=exponential", "images.full_frames=0.5"),
)
_JITTER = "images.crop=16", "images.zoom=1.4", "images.brightness=1.5"
_SIZES = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2}
_WORDS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "film")


Watch = Callable[[bool], None]


def _refuse_waits(is_on: bool) -> None:
    torch.cuda.set_sync_debug_mode("error" if is_on else "default")


def _dataset(name: str) -> Dataset:
    if name == "characters":
        return Characters("the quick brown fox jumps over the lazy dog. " * 20)
    if name == "texts":
        texts = [" ".join(_WORDS[5 : 6 + row % 3] * (1 + row % 7)) for row in range(30)]
        return Texts(texts, np.arange(30) % 2, ("even", "odd"), Fixed(5, 5))
    if name in ("shapes", "images"):
        scenes = shapes.load().sample(4)
        return scenes if name == "shapes" else _classified(scenes)
    return DATASETS[name].load(Path())


class _LabelledScene:
    """A segmentation scene turned into an image of one of two classes."""

    files = ()

    def __init__(self, frame: Any) -> None:
        self.image = frame.read()[0]

    def read(self) -> tuple[Any, int]:
        return self.image, int(self.image[0, 0, 0]) % 2


def _classified(scenes: Any) -> Any:
    parts = {
        p: tuple(map(_LabelledScene, getattr(scenes, p))) for p in ("train", "validation", "test")
    }
    return replace(scenes, **parts, classes=("a", "b"), task="classification", digest="whole")


def _setup(device: str, data: str, model: str, *keys: str) -> Setup:
    dataset = _dataset(data)
    study = load_study({}, [*_BRIEF, *keys, f"train.device={device}"])
    pretrained = Pretrained.read(model) if is_pretrained(model) else None
    code = UserCode(Code.read(model) if is_code(model) else None, pretrained=pretrained)
    settings = with_budget(study, dataset.info, model)
    return Setup(dataset, NetworkSpec(dataset.info, model, settings, code))


def _tested(setup: Setup, request: FitRequest, fit: Fit, step: str | None) -> Evaluation:
    """Evaluate a finished training on its test set, after a post-hoc step if one is named."""
    weights = {fit.key: Checkpoint(*fit.files.values())}  # type: ignore[arg-type]
    fits = (request,)
    asked = EvaluationRequest("", fits, step, fits, checkpoints=weights)
    return jobs.evaluate(setup, replace(asked, keep_rows=setup.network.info.task != "control"))


def trains(data: str, model: str, rule: str, step: str | None, *keys: str, device: str) -> None:
    """Check that the rates move, that samples differ, and that the CPU gives the same score."""
    setup = _setup(device, data, model, *keys)
    request = FitRequest("fit", FitSpec(0, rule, Given(0.2)))
    (fit,) = jobs.fit(setup, [request])
    assert fit.status == "ok", f"the training is {fit.status}"
    moved = max(abs(rate - 0.2) for rate in fit.checks[-1].rates) > 1e-4
    assert moved == (rule != "fixed"), f"the rates ended at {fit.checks[-1].rates}"
    on_device, on_cpu = (
        _tested(each, request, fit, step).scores
        for each in (setup, _setup("cpu", data, model, *keys))
    )
    assert on_device["mc"].metrics["epistemic"] > 0, "all samples are equal"
    scores = on_device["mean"].metrics["nll"], on_cpu["mean"].metrics["nll"]
    assert math.isclose(*scores, abs_tol=0.05), f"its NLL and the CPU's are {scores}"


def never_waits(
    data: str, model: str, rule: str, *keys: str, device: str, watch: Watch = _refuse_waits
) -> None:
    """Check that no step after the first two makes the host wait for the device.

    `watch` is called with True when the search for waits is to begin, and with False when it is to
    stop, which is before the validation.
    """
    setup = _setup(device, data, model, *keys, "validation.checks=1")
    try:
        fitting.fit(
            setup,
            [FitSpec(0, rule, Given(0.0 if rule == "off" else 0.2))],
            engine="lightning",
            on_step=lambda step: watch(2 <= step < 8),
        )
    finally:
        watch(False)


def masks_have_their_rate(*, device: str) -> None:
    """Check that masks drawn together drop each layer's own share, also in bfloat16."""
    rates = 0.0, 0.001, 0.3
    layers = [FixedDropout(nn.Linear(1, 1), rate).to(device) for rate in rates]
    requests = [MaskRequest(layer, (1000, 1000), False, torch.bfloat16) for layer in layers]
    for rate, mask in zip(rates, draw_masks(requests), strict=True):
        share = (mask == 0).float().mean().item()
        assert abs(share - rate) <= 5 * math.sqrt(rate / 1e6), f"{share} is dropped at {rate}"


def augments_as_the_cpu(*, device: str) -> None:
    """Check that images are augmented on the device as they are on the CPU."""
    setup = _setup("cpu", "shapes", "segnet", *_JITTER)
    loading = setup.network.loading()
    setup.dataset.prepare(loading)
    data = setup.dataset.datamodule(Member(0), loading)
    on_device = data.train_dataloader(3, torch.device(device))
    for (x, y), (expected_x, expected_y) in zip(on_device, data.train_dataloader(3), strict=True):
        torch.testing.assert_close(x.cpu(), expected_x, atol=3 / 64, rtol=0)  # Three levels.
        assert torch.equal(y.cpu(), expected_y), "the masks differ"


def resumes(*keys: str, device: str) -> None:
    """Check that an interrupted training goes on from its last step, to about the same rates."""
    setup = _setup(device, "shapes", "densenet-small", "train.save_minutes=0", *keys)
    spec, taken = FitSpec(0, "elbo", Given(0.2)), []

    def stop_once(step: int) -> None:
        taken.append(step)
        if len(taken) == 5:
            raise TimeoutError

    with TemporaryDirectory() as folder:
        with suppress(TimeoutError):
            fitting.fit(setup, [spec], Path(folder), on_step=stop_once)
        ((resumed, _),) = fitting.fit(setup, [spec], Path(folder), on_step=stop_once)
    ((unbroken, _),) = fitting.fit(setup, [spec])
    assert taken == [1, 2, 3, 4, 5, 5, 6, 7, 8], f"it took the steps {taken}"
    torch.testing.assert_close(resumed.best.rates, unbroken.best.rates, atol=0.02, rtol=0)


def with_checkpoint(kind: str, *keys: str, device: str) -> None:
    """Check a vision transformer of random weights, as a backbone or fine-tuned."""
    with TemporaryDirectory() as folder:
        library = transformers()
        library.Dinov2Model(
            library.Dinov2Config(**_SIZES, patch_size=4, image_size=16)
        ).save_pretrained(folder)
        if kind == "backbone":
            keys += (f"backbone.source={folder}",)
            trains("shapes", "pretrained-head", "elbo", None, *keys, device=device)
        else:
            Path(folder, "preprocessor_config.json").write_text('{"size": 16, "crop_size": 16}')
            trains("images", f"hf:{folder}", "heldout", None, *keys, device=device)


def with_texts(*, device: str) -> None:
    """Check texts, whose batches stay whole on a GPU and are split by length on a CPU."""
    with TemporaryDirectory() as folder:
        library = transformers()
        config = library.BertConfig(vocab_size=len(_WORDS), intermediate_size=8, **_SIZES)
        library.BertModel(config).save_pretrained(folder)
        library.BertTokenizer({word: i for i, word in enumerate(_WORDS)}).save_pretrained(folder)
        trains("texts", f"hf:{folder}", "elbo", None, device=device)


class Regressor(LightningModule):
    """A LightningModule such as a user would give to a study."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))

    def forward(self, x: Tensor) -> Tensor:
        means: Tensor = self.layers(x)
        return means

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


class _Recurrent(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 8, 2, batch_first=True, dropout=0.2), nn.Linear(8, 2)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(x)[0][:, -1])
        return logits

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), fused=True)


def own_loop(heldout: bool, precision: Any, *, device: str) -> None:
    """Check `LearnRates` on an LSTM, for which cuDNN has no backward pass in evaluation mode."""
    x, y = torch.randn(32, 5, 3), torch.arange(32) % 2
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 4)
    module: Any = convert(_Recurrent(), where="in-place")
    rates = LearnRates(heldout=loader if heldout else None)
    options = {"max_epochs": 3, "barebones": True, "callbacks": rates}
    with silence_lightning():
        Trainer(accelerator=device, devices=1, precision=precision, **options).fit(module, loader)  # type: ignore[arg-type]
    (rate,) = dropout_rates(module).values()
    assert abs(rate - 0.2) > 1e-4, "the rate has not moved"
    samples = mc_predict(module.to(device), x.to(device), 4)
    assert samples.std(0).min() > 0, "some samples are equal"


PATHS: dict[str, Callable[..., None]] = {
    "stack, concrete": partial(trains, "diabetes", "mlp", "elbo", "laplace"),
    "stack, held-out": partial(trains, "digits", "mlp", "heldout", "conformal"),
    "stack, annealed": partial(trains, "diabetes", "mlp", "annealed", "scaled"),
    "one MLP": partial(
        trains, "diabetes", "mlp", "heldout", "conformal", "train.optimiser=rmsprop"
    ),
    "cnn": partial(trains, "images", "cnn", "fixed", "laplace"),
    "segnet": partial(trains, "shapes", "segnet", "heldout", "scaled"),
    "densenet": partial(trains, "shapes", "densenet-small", "elbo", None, *_PUBLISHED),
    "dilated": partial(trains, "shapes", "densenet-dilated", "heldout", None, "train.balance=1.1"),
    "gpt": partial(trains, "characters", "gpt", "heldout", "scaled"),
    "gpt, fixed": partial(trains, "characters", "gpt", "fixed", None),
    "agent": partial(trains, "pendulum", "mlp", "elbo", None),
    "resuming Adam": partial(resumes, "train.precision=float32"),
    "resuming RMSprop": partial(resumes, *_PUBLISHED),
    "resuming Muon": partial(resumes, "train.optimiser=muon"),
    "backbone": partial(with_checkpoint, "backbone", "model.detail=4"),
    "fine-tuning": partial(with_checkpoint, "fine-tuned"),
    "texts": with_texts,
    "own module": partial(trains, "diabetes", f"{__file__}:Regressor", "heldout", None),
    "own loop": partial(own_loop, False, "16-mixed"),
    "own loop, held-out": partial(own_loop, True, "32-true"),
}


MODELS: dict[str, tuple[str, ...]] = {
    "Student-t MLP": ("diabetes", "mlp", "likelihood=student-t"),
    "cnn": ("images", "cnn"),
    "segnet": ("shapes", "segnet"),
    "densenet": ("shapes", "densenet-small", *_PUBLISHED, "images.full_frames=0"),
    "dilated": ("shapes", "densenet-dilated", *_JITTER, "train={balance: 1.1, optimiser: muon}"),
    "gpt": ("characters", "gpt"),
    "own module": ("diabetes", f"{__file__}:Regressor"),
}
"""The dataset, model and settings of each training whose steps must not wait, under any rule."""


def main() -> int:
    if fault := cuda_fault():
        sys.exit(f"Nothing was checked, since {fault}.")
    failed = 0
    paths = PATHS | {"batched masks": masks_have_their_rate, "augmentation": augments_as_the_cpu}
    for (name, (data, model, *keys)), rule in product(MODELS.items(), RULES):
        paths[f"no wait: {name}, {rule}"] = partial(never_waits, data, model, rule, *keys)
    for name, path in paths.items():
        start, outcome = time.perf_counter(), "ok"
        try:
            path(device="cuda")
        except Exception:
            traceback.print_exc()
            failed, outcome = failed + 1, "FAILED"
        print(f"{name:34} {outcome:7} {time.perf_counter() - start:5.1f} s", flush=True)
    cuda_step.main()
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
