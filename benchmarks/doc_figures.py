"""Redraws the pictures in docs/figures/ whose records are at hand.

The argument is the folder of the default study, for the README's overview.
"""

import sys
from pathlib import Path

from benchmarks.paths import FIGURES, RESULTS
from study import figure


def redraw(default_study: Path) -> None:
    """Save each picture from its study folder and its kind of figure."""
    pictures = {
        "overview": (default_study, "overview"),
        "reliability-camvid": (RESULTS / "camvid-cpu", "reliability"),
        "rates-camvid": (RESULTS / "camvid-starts", "rates"),
    }
    for name, (folder, kind) in pictures.items():
        path = FIGURES / f"{name}.png"
        figure(folder, kind).savefig(path, dpi=250, metadata={"Software": None})


if __name__ == "__main__":
    redraw(Path(sys.argv[1]))
