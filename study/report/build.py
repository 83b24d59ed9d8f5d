"""Writes the report: tables/, figures/ and a self-contained index.html."""

import base64
import re
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from datamodules.errors import InputError
from study.config.keys import as_typed
from study.report import style
from study.report.contents import all_tables, plots
from study.report.evidence import Evidence
from study.report.findings import findings, protocol
from study.report.subject import Subject, subjects
from study.report.verdicts import answers
from study.running.folder import write_atomically

_INDEX = ".files"
"""Lists what the last build wrote, so that stale files go and a user's own stay."""


class Picture(NamedTuple):
    name: str
    caption: str
    png: str
    wide: bool


def build_report(evidence: Evidence, out: Path) -> Path:
    """Returns the page's path."""
    _clear(out)
    grids = all_tables(evidence)
    files = {
        f"tables/{_file_name(grid.name)}.{suffix}": text
        for grid in grids
        for suffix, text in (("md", grid.markdown()), ("tex", grid.latex()), ("csv", grid.csv()))
    }
    pictures = [(subject.name, _draw(subject, out / "figures")) for subject in subjects(evidence)]

    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    versions = sorted({pair for run in evidence.runs for pair in run.versions.items()})
    files["index.html"] = templates.get_template("page.html").render(
        name=evidence.manifest.name,
        answers=answers(evidence),
        grids=grids,
        pictures=pictures,
        findings=findings(evidence),
        protocol=protocol(evidence),
        configs=[
            (own.name, {k: as_typed(v) for k, v in own.config.items()}) for own in evidence.sources
        ],
        devices=evidence.devices,
        versions=versions,
    )
    drawn = [picture.name for _, own in pictures for picture in own]
    figures = [f"figures/{name}.{suffix}" for name in drawn for suffix in ("png", "pdf")]
    files[_INDEX] = "\n".join([*files, *figures])
    for name, text in files.items():
        write_atomically(out / name, text)
    return out / "index.html"


def _draw(about: Subject, folder: Path) -> list[Picture]:
    pictures = []
    with style.paper_style():
        for kind, plot in plots(about).items():
            if figure := plot.draw(about):
                name = _file_name(f"{kind}-{about.stem}")
                style.save(figure, folder / name)
                png = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
                pictures.append(
                    Picture(
                        name,
                        plot.caption,
                        png,
                        figure.get_figwidth() > about.evidence.options.width,
                    )
                )
    return pictures


def _clear(out: Path) -> None:
    index = out / _INDEX
    if out.is_file() or (not index.exists() and any(out.glob("[!.]*"))):
        raise InputError(f"{out} holds something other than a report. Choose another --out.")
    written = set(index.read_text(encoding="utf-8").splitlines()) if index.exists() else set()
    for path in out.glob("*/*"):
        if path.relative_to(out).as_posix() in written:
            path.unlink()
    try:
        write_atomically(index, "")
        (out / "figures").mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Choose another --out."
        ) from None


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name)
