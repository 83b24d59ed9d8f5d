"""The command line: `run`, `predict`, `report`, `ui` and `list`.

Each command imports what it needs when it is called, so that `--help` answers at once.
"""

import atexit
import gc
import os
import shutil
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from datamodules.core.errors import Halted, InputError
from study.commands.signals import Interrupted, raise_on_signals

_HELP_WIDTH = 100
_PROGRAM_OPTIONS = ("-h", "--help", "--version")

app = typer.Typer(
    help=(
        "Compare learned dropout rates (Concrete Dropout) with a search for fixed ones, and "
        "recommend a method. Without a command, this runs the default study, quick."
    ),
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Verbose = Annotated[
    bool,
    Option("--verbose", "-v", help="Also print every method, the answers and the diagnostics."),
]


class NoRepeats(TyperCommand):
    """A command that refuses a repeated option, where Typer would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and given.count(option) > 1:
                raise InputError(f"{option.opts[0]} takes one value, but was given several.")
        return super().parse_args(ctx, args)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"concrete-dropout-study {version('concrete-dropout-study')}")
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Declare the options that come before any command."""


@app.command(cls=NoRepeats)
def run(
    context: typer.Context,
    study: Annotated[
        str | None,
        Argument(
            help="A study from `list`, a YAML file, or a study folder to resume.",
            show_default="quick",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Settings, such as seeds=10 or budget=10m."),
    ] = None,
    table: Annotated[Path | None, Option(help="Your table: CSV, TSV, xlsx or Parquet.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    text: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A text column to predict from. Give two for text pairs."),
    ] = None,
    images: Annotated[
        Path | None, Option(help="A folder of your images, with a subfolder for each class.")
    ] = None,
    masks: Annotated[
        Path | None, Option(help="A folder with a segmentation mask for each of --images.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="FILE:NAME",
            help=(
                "Your network or LightningModule, whose file is run as code; or hf:NAME for a "
                "Hugging Face model. Repeat it for several."
            ),
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The study folder, for all results.", show_default="runs/<study>")
    ] = None,
    data_dir: Annotated[
        Path | None,
        Option(
            help="The folder for downloaded datasets.", show_default="STUDY_DATA_DIR, or your cache"
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan, estimate its time, and stop.")
    ] = False,
    redo: Annotated[
        list[str] | None,
        Option(metavar="METHOD", help="Train this method again, although it has results."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=0,
            help="How many processes train. With 0, training runs in this one.",
            show_default="one per GPU or core",
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on the cluster of this Dask scheduler.")
    ] = None,
    tracking_uri: Annotated[
        str | None,
        Option(
            metavar="URI",
            help="The MLflow server or database for the runs.",
            show_default="MLFLOW_TRACKING_URI, or a database in the study folder",
        ),
    ] = None,
    artifact_root: Annotated[
        str | None,
        Option(
            metavar="DIR|URI",
            help="Where a new experiment at --tracking-uri keeps its artifacts.",
            show_default="the server's choice, or beside a SQLite database",
        ),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Run a study, and recommend a method.

    It trains only what the study folder lacks, so the same command resumes a stopped study.
    """
    started = time.monotonic()
    from study.commands.view_writer import ViewWriter
    from study.core.processes import import_for_good

    # This comes first, so that the report's process starts up while this one imports and plans.
    views = context.with_resource(closing(ViewWriter(in_process=dry_run or workers == 0)))

    import_for_good("study.commands.running")
    from study.commands import running
    from study.commands.dry_run import preview
    from study.commands.hardware import choose_workers
    from study.commands.preparation import prepare
    from study.config.loading import Override, Source, table_study
    from study.config.user_files import data_options
    from study.tracking.server import Server

    typed = settings or []
    if study and _is_setting(study):  # No study was named, so Typer took a setting for one.
        typed.insert(0, study)
        study = None
    data = data_options(table, target, text, images, masks, named=not study)
    overrides: list[Override] = [*data, *typed]
    if model:
        overrides.append(("models", model))
    workers_or_address = choose_workers(workers, scheduler)
    server = Server.chosen(tracking_uri, artifact_root)
    redone = [method for names in redo or [] for method in names.split(",")]

    has_text = text or any(_sets_text_column(setting) for setting in typed)
    source: Source
    if study:
        source = study
    elif table and not has_text:
        source = table_study()
    elif data:
        source = {}
    else:
        source = "quick"
    prepared = prepare(source, overrides, out, data_dir, redone, started)
    if dry_run:
        preview(prepared, workers)
        return
    runs = running.execute(prepared, workers_or_address, server, views, verbose).all_runs
    if any(run.crashed or run.status != "ok" for run in runs):
        raise typer.Exit(1)


@app.command(cls=NoRepeats)
def predict(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A study folder, or the folder of one of its models.")
    ],
    out: Annotated[
        Path,
        Option(help="The .csv, .tsv, .xlsx or .parquet file to write; for segmentation, a folder."),
    ],
    settings: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="How to read a table (sheet, decimal, dates, encoding, missing) or image (pages).",
        ),
    ] = None,
    table: Annotated[
        Path | None, Option(help="A table of new rows, with the study's input columns.")
    ] = None,
    images: Annotated[Path | None, Option(help="A new image, or a folder of them.")] = None,
    method: Annotated[
        str | None, Option(help="Use this method's model.", show_default="the recommended one")
    ] = None,
    seed: Annotated[int | None, Option(help="Use only this seed's saved model.")] = None,
    dataset: Annotated[str | None, Option(help="Which dataset, if the study has several.")] = None,
    model: Annotated[str | None, Option(help="Which network, if the study has several.")] = None,
) -> None:
    """Predict for new data with a study's recommended model, with uncertainty."""
    source = table or images
    if not source or (table and images):
        raise InputError("Give either --table FILE or --images DIR.")
    from study.console.output import say
    from study.predict.command import for_images, for_table
    from study.predict.finding import Wanted, find_model

    pool, description = find_model(folder, Wanted(dataset, model, method, seed))
    say(description)
    if table:
        notes = for_table(pool, source, settings or [], out)
    else:
        notes = for_images(pool, source, out, settings or [])
    say("\n".join(notes))


@app.command(cls=NoRepeats)
def report(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="DIR... [KEY=VALUE]...",
            help=(
                "Study folders, and any of the report's settings: datasets, methods, labels.NAME, "
                "width and rope.METRIC."
            ),
        ),
    ],
    out: Annotated[
        Path | None, Option(help="The folder for the report.", show_default="DIR/report")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Rebuild a study's report, even if it is unfinished, or join several studies in one."""
    from study.analysis.options import parse_options
    from study.analysis.selection import Selection
    from study.console.summary import show_findings, show_next_steps
    from study.report.build import build_report
    from study.store.folder import StudyFolder

    settings = [word for word in arguments if _is_setting(word)]
    options = parse_options(settings)
    folders = [StudyFolder.existing(word) for word in arguments if word not in settings]
    if not folders or (len(folders) > 1 and not out):
        raise InputError("Name one study folder, or several and an --out for their joint report.")
    selection = Selection(folders, options)
    page = build_report(selection, out or folders[0].path / "report")
    show_findings(selection, verbose)
    show_next_steps(selection, page, folders[0].path if len(folders) == 1 else None, verbose)


@app.command(cls=NoRepeats)
def ui(
    folder: Annotated[
        Path | None,
        Argument(metavar="[DIR]", help="A study folder.", show_default="the latest in runs/"),
    ] = None,
    port: Annotated[
        int | None,
        Option(
            min=1, max=65535, help="The port to serve on.", show_default="5000, or any free one"
        ),
    ] = None,
) -> None:
    """Browse a study's runs in the MLflow UI, which is served on 127.0.0.1."""
    from study.commands.ui import latest_folder, serve_ui

    if folder is None:
        folder = latest_folder(Path("runs"))
    serve_ui(folder.expanduser(), port)


@app.command("list")
def list_choices() -> None:
    """List the studies, datasets, models and methods."""
    from study.console.choices import show_choices

    show_choices()


def main() -> NoReturn:
    """Run the command line, and exit.

    The exit status is 0 on success, 1 if some work failed, 2 on bad input, and 130 or 143 after
    SIGINT or SIGTERM.
    """
    gc.set_threshold(50_000)  # At the usual 700, collections take a sixth of the imports' time.
    atexit.register(gc.freeze)  # This skips the collection at exit, which takes seconds.
    raise_on_signals()
    # Typer would stretch its help over the whole of a wide terminal.
    width = min(_HELP_WIDTH, shutil.get_terminal_size((_HELP_WIDTH, 0)).columns)
    os.environ.setdefault("TERMINAL_WIDTH", str(width))
    arguments = sys.argv[1:]
    if _lacks_command(arguments):
        arguments = ["run", *arguments]
    try:
        app(arguments)
    except InputError as error:
        _complain(f"Error: {error}")
        sys.exit(2)
    except Halted as error:
        _complain(f"Error: {error} The same command goes on from the finished work.")
        sys.exit(1)
    except Interrupted as interruption:
        if arguments[0] == "run":
            _complain("Stopped. The same command goes on from the finished work.")
        sys.exit(128 + interruption.signal_number)
    sys.exit(0)


def _complain(message: str) -> None:
    from study.console.output import say

    say(message, error=True)


def _is_setting(argument: str) -> bool:
    """Return whether an argument is `KEY=VALUE`, and not a path with `=` in its name."""
    return "=" in argument and not os.path.exists(argument)  # noqa: PTH110 - Path's can raise


def _sets_text_column(setting: str) -> bool:
    key = setting.partition("=")[0]
    return key.split(".")[-1].strip() == "text"


def _lacks_command(arguments: list[str]) -> bool:
    """Return whether the arguments are only settings and options, which then go to `run`."""
    if not arguments:
        return True
    first = arguments[0]
    return first not in _PROGRAM_OPTIONS and (first.startswith("-") or "=" in first)
