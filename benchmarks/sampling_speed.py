"""Times 20 dropout samples from a ViT and from the pretrained head, beside an earlier commit.

The argument names that commit; the default is the last release. It needs the extra `pretrained`.
Each network has its study's settings and a dropout rate of 0.1, and reads random images. It is
timed as a test samples it, and as `predict` does. Each figure is the least processor time of three
runs on one thread, in which the two commits take turns.
"""

import sys
import time
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

REPEATS, SAMPLES = 3, 20
VIT, HEAD = "hf:google/vit-base-patch16-224", "pretrained-head"
IMAGES = {VIT: 1, HEAD: 4}
ENVIRONMENTS = {
    "test": {  # The environment of a study's workers. `predict` runs in the user's own.
        "OMP_NUM_THREADS": "1",
        "MALLOC_MMAP_THRESHOLD_": str(256 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    },
    "predict": {"OMP_NUM_THREADS": "1"},
}


def serve(model: str) -> None:
    """Time the path that each line of input names. This runs in the code of either commit."""
    import torch

    from datamodules.core.descriptions import DatasetInfo, Input
    from datamodules.core.pretrained import Pretrained
    from datamodules.core.seeding import Member
    from study.config.budget import with_budget
    from study.config.keys import flatten
    from study.config.loading import load_study
    from study.core.model_card import ModelCard, NetworkCard
    from study.core.specs import NetworkSpec, UserCode
    from study.models.building import build_network

    has_old_layout = find_spec("study.predictors") is not None
    package = "study.predictors" if has_old_layout else "study.saved_models"
    predictor_class = import_module(f"{package}.predictor").Predictor

    info = DatasetInfo(
        task="classification" if model == VIT else "segmentation",
        digest="",
        inputs=3,
        classes=tuple("abcdefghijk"),
        train_rows=100,
        validation_rows=10,
        test_rows=10,
        fixed_split=True,
        layout="images",
    )
    keys = ["train.device=cpu", f"test.samples={SAMPLES}"]
    study = load_study({} if model == VIT else "camvid-pretrained", keys)
    code = UserCode(pretrained=Pretrained.read(model)) if model == VIT else UserCode()
    spec = NetworkSpec(info, model, with_budget(study, info, model), code)
    # For the head, a CamVid frame: two blocks of DINOv2's features, and each cell's pixels.
    example = Input((3, 224, 224) if model == VIT else (768 + 675, 24, 32))
    layers = build_network(spec, example, Member(0), blank=True)[0].layers
    network, _ = build_network(spec, example, Member(0), [0.1] * len(layers))
    weights = {f"0/{name}": tensor for name, tensor in network.state_dict().items()}
    is_batching = "quick_masks" in ModelCard.model_fields
    card = ModelCard(
        model=model,
        code=code,
        info=info,
        settings=flatten(spec.settings),
        seed=0,
        networks=[NetworkCard(replica=0, rule="fixed", settings={})],
        input=example,
        columns=(),
        size=None,
        fingerprint="",
    )
    if is_batching:
        card = card.model_copy(update={"quick_masks": True})
    images = torch.randn(IMAGES[model], *example.shape).to(memory_format=torch.channels_last)
    unbatched = {"batched": False} if is_batching else {}
    predictors = {
        "test": predictor_class(spec, card, weights),
        "predict": predictor_class(spec, card, weights, **unbatched),
    }
    torch.set_flush_denormal(True)
    for line in sys.stdin:
        path = line.strip()
        predictor, by_row = predictors[path], path == "predict" and model == VIT
        batches = [(image, torch.zeros(1)) for image in images.split(1)]
        start = time.process_time()
        with predictor.predicting("mc", by_row=by_row) as predict:
            for x, _ in predictor.batches(batches) if is_batching else batches:
                predict(x)
        print((time.process_time() - start) / len(images), flush=True)


def compare(model: str, checkouts: list[Path]) -> None:
    from benchmarks.release import timer_in  # An earlier commit may lack it.

    arguments = ["-P", __file__, "--serve", model]
    for path, environment in ENVIRONMENTS.items():
        with ExitStack() as running:
            timers = [running.enter_context(timer_in(c, arguments, environment)) for c in checkouts]
            turns = [[timer(path) for timer in timers] for _ in range(REPEATS)]
        before, now = map(min, zip(*turns, strict=True))
        print(f"| {model} | {path} | {before:.2f} | {now:.2f} | {before / now:.2f} |", flush=True)


def main() -> None:
    # These are imported late, since this file also runs in an earlier commit that lacks them.
    from benchmarks.paths import ROOT
    from benchmarks.release import RELEASE, check_out

    commit = sys.argv[1] if len(sys.argv) > 1 else RELEASE
    print(f"| Network | Path | Seconds an image at {commit} | Now | Speed |")
    print("| :-- | :-- | --: | --: | --: |")
    with TemporaryDirectory() as name:
        earlier = check_out(commit, Path(name))
        for model in (HEAD, VIT):
            compare(model, [earlier, ROOT])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2])
    else:
        main()
