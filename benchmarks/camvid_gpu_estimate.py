"""Estimates how long the study `camvid-gpu` takes on an H100. It needs neither a GPU nor CamVid.

The network runs on tensors without data, while its operations, their FLOPs and the bytes that they
read and write are counted. A pass takes as long as the slowest of the host, the arithmetic and the
memory. The H100's peak figures are published, but the shares of them are assumptions. Any arguments
are config keys, such as `train.steps=10000`.
"""

import sys
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.dropout_cost import OperationCounter
from datamodules.builtin import camvid
from datamodules.core.descriptions import DatasetInfo, Input
from datamodules.core.seeding import Member
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import NetworkSpec
from study.dropout.calling import tensors
from study.dropout.modes import forcing
from study.models.building import build_network

FLOPS_PER_SECOND = 0.05 * 989e12
"""A small share of the bfloat16 peak, since convolutions of 16 output channels use little of it."""
BYTES_PER_SECOND = 0.5 * 3.35e12
SECONDS_PER_OPERATION = 20e-6
"""The host's time for one operation: Python, autograd and the kernel's launch."""
OVERHEAD_SECONDS = 150
"""The time for imports, decoding the frames, cuDNN's autotuning and the report."""
FRAME = (360, 480)
FRAMES_PER_PASS = 3
"""The frames that an evaluation runs at once: 1 / 128 of 80 GB over the largest activation."""


class TrafficCounter(OperationCounter):
    """An operation counter that also adds up the bytes of the arguments and the results."""

    bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = self.count
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if self.count > before:
            self.bytes += sum(t.numel() * t.element_size() for t in tensors((args, result)))
        return result


class Cost(NamedTuple):
    operations: int
    flops: int
    bytes: int

    @property
    def seconds(self) -> float:
        host = self.operations * SECONDS_PER_OPERATION
        return max(host, self.flops / FLOPS_PER_SECOND, self.bytes / BYTES_PER_SECOND)


def pass_cost(spec: NetworkSpec, frames: int, size: tuple[int, int], training: bool) -> Cost:
    """Count a pass with learned rates. Masks are drawn layer by layer, which overstates a step."""
    network = build_network(spec, Input((3, *size)), Member(0), [0.2] * 200)[0].network
    # On a GPU, autocast keeps the normalisation by frame in float32.
    dtype = torch.bfloat16 if training else torch.float32
    network.to("meta", dtype).train(training)
    x = torch.empty(frames, 3, *size, device="meta", dtype=dtype)
    with (
        torch.set_grad_enabled(training),
        forcing(network, "bernoulli"),
        FlopCounterMode(display=False) as flops,
        TrafficCounter() as traffic,  # type: ignore[no-untyped-call]
    ):
        logits = network(x)
        if training:
            logits.sum().backward()
    return Cost(traffic.count, flops.get_total_flops(), traffic.bytes)


def main() -> None:
    sizes = {"train_rows": "train", "validation_rows": "val", "test_rows": "test"}
    rows: dict[str, Any] = {name: camvid.FRAMES[part] for name, part in sizes.items()}
    classes = tuple(map(str, range(11)))
    info = DatasetInfo("segmentation", "", 3, classes, **rows, fixed_split=True, layout="images")
    study = load_study("camvid-gpu", sys.argv[1:])
    settings = with_budget(study, info)
    spec = NetworkSpec(info, "densenet103", settings)
    batch, crop = int(settings.train.batch_size), settings.images.crop or FRAME[0]
    costs = {
        "A step on crops": pass_cost(spec, batch, (crop, crop), training=True),
        "A step on whole frames": pass_cost(spec, batch, FRAME, training=True),
        f"A sample of {FRAMES_PER_PASS} frames": pass_cost(spec, FRAMES_PER_PASS, FRAME, False),
    }
    print("| Pass | Operations | GFLOP | GB moved | ms |\n| :-- | --: | --: | --: | --: |")
    for name, cost in costs.items():
        counts = f"{cost.operations:,} | {cost.flops / 1e9:,.0f} | {cost.bytes / 1e9:.0f}"
        print(f"| {name} | {counts} | {1000 * cost.seconds:.0f} |")

    on_crops, on_frames, sample = (cost.seconds for cost in costs.values())
    steps, whole = int(settings.train.steps), settings.images.full_frames
    training = steps * ((1 - whole) * on_crops + whole * on_frames)
    heldout = settings.heldout
    one_sample = pass_cost(spec, int(heldout.rows), (crop, crop), training=True).seconds
    heldout_steps = steps / heldout.every * int(heldout.samples) * one_sample
    validated_frames = settings.validation.checks * int(settings.validation.rows)
    validation = validated_frames * int(settings.validation.samples) * sample / FRAMES_PER_PASS
    plain_test = info.test_rows * sample / FRAMES_PER_PASS
    test = (int(settings.test.samples) + 1) * plain_test
    print(f"\nSeconds for one network: {training:.0f} to train, {validation:.0f} to validate and")
    print(f"{test:.0f} to test. The held-out steps add {heldout_steps:.0f}.")
    # Four trainings, of which three are sampled. `none` and `none+scaled` are tested once each.
    total = 4 * (training + validation) + heldout_steps + 3 * test + 2 * plain_test
    print(f"One seed: {(total + OVERHEAD_SECONDS) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
