"""Validation and testing wait for the pretend device no more often for more batches."""

from dataclasses import replace

import pytest
import torch

from benchmarks.cuda_paths import _setup
from study.core.requests import Checkpoint, EvaluationRequest, FitRequest
from study.core.specs import FitSpec, Given
from study.dropout import memory
from study.likelihoods.gaussian import Gaussian
from study.likelihoods.student import StudentT
from study.metrics.evaluation import score
from study.scheduling import jobs
from tests.devices.pretend import DEVICE
from tests.helpers import table


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [("shapes", "densenet-small", "metric=miou"), ("images", "cnn"), ("characters", "gpt")],
    ids=["segmentation", "classification", "language"],
)
def test_no_batch_waits_and_the_scores_are_the_cpus(pretend, monkeypatch, arguments):
    def evaluated(device):
        setup = _setup(device, *arguments, "train.precision=float32")
        weights = {fit.key: Checkpoint(*fit.files.values())}
        asked = EvaluationRequest("", (request,), "scaled", (request,), checkpoints=weights)
        return jobs.evaluate(setup, replace(asked, keep_rows=True)).scores["mean"]

    request, waits = FitRequest("fit", FitSpec(0, "fixed", Given(0.2))), []
    for budget in (2**30, 2**30, 1):  # One batch, after a warm-up, and then one for each example.
        monkeypatch.setattr(memory, "_CPU_BYTES", budget)
        pretend.waits.clear()
        (fit,) = jobs.fit(_setup("cuda", *arguments, "train.steps=1"), [request])
        there = evaluated("cuda")
        waits.append(sorted(pretend.waits))
    assert waits[2] == waits[1]
    here = evaluated("cpu")
    assert there.metrics == pytest.approx(here.metrics, abs=1e-6)
    assert there.reliability.counts == here.reliability.counts
    assert there.reliability.expected == pytest.approx(here.reliability.expected)
    assert there.retention == pytest.approx(here.retention)


@pytest.mark.parametrize(("likelihood", "outputs"), [(Gaussian(), 2), (StudentT(), 3)])
def test_a_regression_waits_only_for_its_last_batch(pretend, likelihood, outputs):
    def scores(samples):
        predictions = (likelihood.combine(batch) for batch in samples)
        return score(zip(predictions, targets, strict=True), table().info, 2.0)

    torch.manual_seed(0)
    samples, targets = torch.randn(4, 3, outputs, 20)[:, :, None], torch.randn(4, 1, 20)
    there = scores(samples.pin_memory().to(DEVICE, non_blocking=True))
    assert len(pretend.waits) <= 1
    assert there.metrics == scores(samples).metrics
