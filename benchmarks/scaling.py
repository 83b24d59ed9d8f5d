"""Measures the time and memory of a study of a CSV file, at a usual size and at ten times that.

Each size runs in a new process, after a tiny study there has paid for the imports. Time is the
processor's, and memory the growth of the peak resident size. The arguments name the dimensions to
grow, such as `rows`.
"""

import contextlib
import io
import multiprocessing
import resource
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from datamodules.core.hub import transformers
from study import run_study

_SPECIAL, _WORDS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"), list("abcdefgh")


@dataclass(frozen=True)
class Size:
    rows: int = 5_000
    columns: int = 20
    classes: int = 0
    words: int = 0
    """The length of a text, which a tiny transformer then reads in place of the columns."""
    samples: int = 10
    seeds: int = 2
    trials: int = 4


USUAL = {
    "rows": Size(rows=100_000),
    "columns": Size(rows=500, columns=500),
    "classes": Size(rows=20_000, classes=100),
    "words": Size(rows=500, classes=2, words=50, seeds=1, trials=2),
    "samples": Size(rows=20_000, samples=100),
    "seeds": Size(),
    "trials": Size(),
}


def write_study(size: Size, folder: Path) -> dict[str, Any]:
    """Write a table of this size, and return the config of its study."""
    generator, path = np.random.default_rng(0), folder / "table.csv"
    table = pd.DataFrame(generator.normal(size=(size.rows, size.columns)).round(5)).add_prefix("x")
    table["y"] = np.sin(table.x0) + table.x1 * table.x2
    if size.classes:
        table["y"] = "class " + pd.qcut(table.y, size.classes, labels=False).astype(str)
    source = {"table": str(path), "target": "y"}
    study: dict[str, Any] = {"train.steps": 300}
    if size.words:
        texts = generator.choice(_WORDS, (size.rows, size.words))
        table["text"], source["text"] = list(map(" ".join, texts)), "text"
        study = {"train.steps": 20, "models": _write_encoder(folder)}
    table.to_csv(path, index=False)
    sizes = {"seeds": size.seeds, "search.trials": size.trials, "test.samples": size.samples}
    return {"data": {"own": source}, "methods": ["search", "concrete-heldout"], **study, **sizes}


def _write_encoder(folder: Path) -> str:
    library, tokens = transformers(), [*_SPECIAL, *_WORDS]
    shape = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 1}
    config = library.BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **shape)
    library.BertModel(config).save_pretrained(folder)
    library.BertTokenizer({token: i for i, token in enumerate(tokens)}).save_pretrained(folder)
    return f"hf:{folder}"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.


def measure(*studies: dict[str, Any]) -> tuple[float, float]:
    """Run the studies in turn, and return the last one's seconds and its memory growth in MB."""
    import torch

    torch.set_num_threads(1)
    for study in studies:
        start, before = time.process_time(), peak_megabytes()
        with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            assert set(run_study(study, out=folder, workers=0).status) == {"ok"}
    return time.process_time() - start, peak_megabytes() - before


def cost_of(size: Size) -> tuple[float, float]:
    tiny = Size(100, 3, min(size.classes, 2), min(size.words, 9), samples=2, seeds=1, trials=1)
    # A process starts with its parent's peak, so the files are written in one of their own too.
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with TemporaryDirectory() as first, TemporaryDirectory() as second, processes as pool:
        sizes = (tiny, Path(first)), (size, Path(second))
        return pool.apply(measure, pool.starmap(write_study, sizes, 2))


def main() -> None:
    for name in sys.argv[1:] or USUAL:
        count = getattr(USUAL[name], name)
        seconds, memory = cost_of(USUAL[name])
        more_seconds, more_memory = cost_of(replace(USUAL[name], **{name: 10 * count}))
        print(
            f"{count:,} {name}: {seconds:.1f} s, {memory:.0f} MB. Ten times as many: "
            f"{more_seconds:.1f} s ({more_seconds / seconds:.1f} x), {more_memory:.0f} MB.",
            flush=True,
        )


if __name__ == "__main__":
    main()
