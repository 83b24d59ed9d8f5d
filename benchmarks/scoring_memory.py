"""Measures the peak memory of scoring CamVid: with a few frames and samples, and with all.

It needs CamVid and the extra `pretrained`. The model is the pretrained head. It trains for one step
only, since its weights do not change its memory.
"""

import multiprocessing
from dataclasses import replace

from benchmarks.scaling import peak_megabytes
from datamodules.builtin import camvid
from datamodules.core.downloads import data_directory
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.requests import Checkpoint, EvaluationRequest, FitRequest
from study.core.specs import FitSpec, Given, NetworkSpec, Setup


def setup(frames: int, samples: int) -> Setup:
    images = camvid.load(data_directory())
    study = load_study("camvid-pretrained", ["train.steps=1", f"test.samples={samples}"])
    # The digest stays, so the first frames come from the whole set's cache.
    images = replace(images, test=images.test[:frames])
    return Setup(
        images, NetworkSpec(images.info, "pretrained-head", with_budget(study, images.info))
    )


def prepare() -> None:
    whole = setup(camvid.FRAMES["test"], 1)
    whole.dataset.prepare(whole.network.loading())


def measure(frames: int, samples: int) -> float:
    from study.scheduling import jobs

    work, request = setup(frames, samples), FitRequest("fit", FitSpec(0, "fixed", Given(0.2)))
    (weights,) = jobs.fit(work, [request])[0].files.values()
    jobs.evaluate(work, EvaluationRequest("", (request,), checkpoints={"fit": Checkpoint(weights)}))
    return peak_megabytes()


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(prepare)
        few, all_of_it = pool.starmap(measure, [(5, 5), (camvid.FRAMES["test"], 50)], 1)
    print(f"5 frames, 5 samples:    {few:6.0f} MB at the peak")
    print(f"233 frames, 50 samples: {all_of_it:6.0f} MB at the peak ({all_of_it / few:.2f} x)")


if __name__ == "__main__":
    main()
