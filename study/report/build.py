"""Writes the report's folder: tables/, figures/ and a self-contained index.html."""

import math
import pickle
from collections.abc import Sequence
from pathlib import Path

import loky
from pydantic import Field, ValidationError

from datamodules.core.errors import InputError
from study.analysis.problem import Problem, problems
from study.analysis.selection import Selection
from study.core.atomic import write_atomically
from study.core.processes import process_pool
from study.core.records import FrozenModel
from study.report.figures.files import Picture, figures_digest, save_figures, save_overview
from study.report.page import Page

_INVENTORY = ".inventory.json"


class Inventory(FrozenModel):
    """The files of a build. The next build removes stale ones, and leaves a user's own."""

    texts: list[str] = Field(default_factory=list)
    pictures: dict[str, list[Picture]] = Field(default_factory=dict)
    """The figures by a digest of their inputs, so that unchanged ones are not drawn again."""

    @property
    def files(self) -> set[str]:
        drawn = (name for group in self.pictures.values() for p in group for name in p.files)
        return {*self.texts, *drawn}


def build_report(selection: Selection, out: Path) -> Path:
    """Write the report of these runs into a folder, and return the path of its page."""
    before, all_problems = _open(out), problems(selection)
    by_digest = {figures_digest(problem): problem for problem in all_problems}
    pictures: dict[str, list[Picture]] = {}
    for digest in by_digest:
        kept = before.pictures.get(digest)
        intact = kept and all((out / name).exists() for p in kept for name in p.files)
        pictures[digest] = kept if kept and intact else []
    missing = {digest: by_digest[digest] for digest, drawn in pictures.items() if not drawn}
    pictures |= zip(missing, _draw_all(list(missing.values()), out / "figures"), strict=True)
    overview = save_overview(selection, out / "figures")

    texts = Page(all_problems, list(pictures.values()), overview).files(out)
    for name, text in texts.items():
        write_atomically(out / name, text, sync=False)
    after = Inventory(texts=[*texts, *overview.files], pictures=pictures)
    stale = before.files - after.files
    for path in out.glob("*/*"):
        if path.relative_to(out).as_posix() in stale:
            path.unlink()
    write_atomically(out / _INVENTORY, after.model_dump_json())
    return out / "index.html"


def _open(out: Path) -> Inventory:
    """Prepare the folder, and return the inventory of its last build."""
    path = out / _INVENTORY
    if out.is_file() or (not path.exists() and any(out.glob("[!.]*"))):
        raise InputError(f"{out} holds something other than a report. Choose another --out.")
    try:
        inventory = Inventory.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        inventory = Inventory()
    try:
        # Until this build ends, no figure counts as up to date.
        write_atomically(path, Inventory(texts=sorted(inventory.files)).model_dump_json())
        (out / "figures").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None
    return inventory


def _draw_all(wanted: Sequence[Problem], folder: Path) -> list[list[Picture]]:
    """Draw each problem's figures, in this process and in others if there are enough problems.

    A process takes as long to start as a problem to draw, so each gets two at least.
    """
    processes = min(int(loky.cpu_count()), len(wanted) // 2)
    if processes < 2:
        return [save_figures(problem, folder) for problem in wanted]
    own_share = math.ceil(len(wanted) / processes)
    pool = process_pool(processes - 1)
    try:
        # The pool would pickle in a thread of its own, while drawing here adds to the same caches.
        pickled = [pickle.dumps(problem) for problem in wanted[own_share:]]
        others = [pool.submit(_draw_pickled, problem, folder) for problem in pickled]
        own = [save_figures(problem, folder) for problem in wanted[:own_share]]
        return own + [drawing.result() for drawing in others]
    finally:
        pool.shutdown(kill_workers=True)


def _draw_pickled(problem: bytes, folder: Path) -> list[Picture]:
    return save_figures(pickle.loads(problem), folder)
