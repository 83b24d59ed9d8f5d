"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from datamodules.core.errors import Halted, InputError

_HELP_WIDTH = 100

app = typer.Typer(
    help="Concrete Dropout against a search for fixed rates. With no command: run quick.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Verbose = Annotated[
    bool,
    Option("--verbose", "-v", help="Also print every method, the answers and the diagnostics."),
]


class Interrupted(BaseException):
    """A signal. Not a KeyboardInterrupt or a SystemExit, whose status libraries would change."""


class NoRepeats(TyperCommand):
    """Refuses a second value for an option that takes one, which would replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and given.count(option) > 1:
                raise InputError(f"{option.opts[0]} takes one value, but was given several.")
        return super().parse_args(ctx, args)


@app.command(cls=NoRepeats)
def run(
    context: typer.Context,
    study: Annotated[
        str | None,
        Argument(help="A name from `list`, a YAML file, or a study folder.", show_default="quick"),
    ] = None,
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as seeds=10.")
    ] = None,
    table: Annotated[Path | None, Option(help="Your CSV, TSV, xlsx or Parquet file.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="What to predict.")] = None,
    text: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Predict it from this column's text. Twice for a pair."),
    ] = None,
    images: Annotated[Path | None, Option(help="Your images, in a folder per class.")] = None,
    masks: Annotated[Path | None, Option(help="Masks that make --images a segmentation.")] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="FILE:NAME",
            help="Your network or LightningModule, whose code it runs; or hf:NAME. Repeatable.",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The study folder.", show_default="runs/<study>")
    ] = None,
    data_dir: Annotated[
        Path | None,
        Option(help="Where datasets are kept.", show_default="STUDY_DATA_DIR, or your cache"),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the plan, estimate its time, and stop.")
    ] = False,
    redo: Annotated[
        list[str] | None, Option(metavar="METHOD", help="Train this method again.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=0, help="Processes that train; 0 for this one.", show_default="one per GPU or core"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster instead.")
    ] = None,
    tracking_uri: Annotated[
        str | None,
        Option(
            metavar="URI",
            help="An MLflow server or database.",
            show_default="MLFLOW_TRACKING_URI, or the folder's store",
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
    """Run a study, training only what its folder lacks."""
    started = time.monotonic()
    from study.commands.view_writer import ViewWriter
    from study.core.processes import import_for_good

    # First of all, so that its process starts up while this one imports and plans.
    views = context.with_resource(closing(ViewWriter(in_process=dry_run or workers == 0)))

    import_for_good("study.commands.running")
    from study.commands import running
    from study.commands.preparation import prepare
    from study.config.loading import Override, Source, table_study
    from study.config.user_files import data_options
    from study.tracking.server import Server

    typed = settings or []
    if study and _is_setting(study):
        typed.insert(0, study)
        study = None
    data = data_options(table, target, text, images, masks, named=not study)
    overrides: list[Override] = [*data, *typed]
    if model:
        overrides.append(("models", model))
    place = running.choose_workers(workers, scheduler)
    server = Server.chosen(tracking_uri, artifact_root)
    methods = [method for names in redo or [] for method in names.split(",")]
    source: Source = study or ({} if data else "quick")
    names_text = any(word.partition("=")[0].split(".")[-1].strip() == "text" for word in typed)
    if table and not (study or text or names_text):
        source = table_study()
    prepared = prepare(source, overrides, out, data_dir, methods, started)
    if dry_run:
        running.preview(prepared, workers)
        return
    runs = running.execute(prepared, place, server, views, verbose).all_runs
    if any(run.crashed or run.status != "ok" for run in runs):
        raise typer.Exit(1)


@app.command(cls=NoRepeats)
def predict(
    folder: Annotated[Path, Argument(metavar="DIR", help="A study's folder, or a model's.")],
    out: Annotated[Path, Option(help="A .csv, .tsv, .xlsx or .parquet file; for masks, a folder.")],
    settings: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="How to read: sheet, decimal, dates, pages."),
    ] = None,
    table: Annotated[Path | None, Option(help="Rows with the study's columns.")] = None,
    images: Annotated[Path | None, Option(help="An image, or a folder of them.")] = None,
    method: Annotated[str | None, Option(show_default="the recommended one")] = None,
    seed: Annotated[int | None, Option(help="Use only this seed's saved model.")] = None,
    dataset: Annotated[str | None, Option(help="If the study has several.")] = None,
    model: Annotated[str | None, Option(help="If the study has several.")] = None,
) -> None:
    """Predict with the study's recommended model, with its uncertainty."""
    source = table or images
    if not source or (table and images):
        raise InputError("Give either --table FILE or --images DIR.")
    from study.console.output import say
    from study.predict.command import Wanted, find_model, for_images, for_table

    kept, which = find_model(folder, Wanted(dataset, model, method, seed))
    say(which)
    if table:
        notes = for_table(kept, source, settings or [], out)
    else:
        notes = for_images(kept, source, out, settings or [])
    say("\n".join(notes))


@app.command(cls=NoRepeats)
def report(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="DIR... [KEY=VALUE]...",
            help="Study folders. Keys: datasets, methods, labels.NAME, width, rope.METRIC.",
        ),
    ],
    out: Annotated[
        Path | None, Option(help="Where the report goes.", show_default="DIR/report")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Rebuild a report, of an unfinished study too, or join several folders in one."""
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
        int | None, Option(min=1, max=65535, show_default="5000, or any free one")
    ] = None,
) -> None:
    """Open a study's runs in the MLflow UI, on 127.0.0.1."""
    from study.commands.ui import serve_ui

    if folder is None:
        from study.store.folder import latest_folder

        folder = latest_folder(Path("runs"))
    serve_ui(folder.expanduser(), port)


@app.command("list")
def list_choices() -> None:
    """List the studies, datasets, models and methods."""
    from datamodules.catalog import DATASETS
    from study.analysis.labels import method_label
    from study.config.loading import shipped_studies
    from study.console.output import say
    from study.methods import METHODS
    from study.methods.baselines import USER_METHOD
    from study.models import MODELS, PRETRAINED_MODEL, USER_MODEL
    from study.posthoc import STEPS

    headlines = {
        name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in shipped_studies().items()
    }
    methods = {name: f"{method_label(name):<26} {each.summary}" for name, each in METHODS.items()}
    for title, entries in (
        ("Studies", headlines),
        ("Datasets", {name: f"{entry.task}, {entry.summary}" for name, entry in DATASETS.items()}),
        (
            "Models",
            {
                name: model.summary
                for name, model in (MODELS | {"hf:NAME": PRETRAINED_MODEL, "": USER_MODEL}).items()
            },
        ),
        ("Methods", methods | {"": USER_METHOD.summary}),
        ("Post-hoc steps", {f"METHOD+{name}": step.summary for name, step in STEPS.items()}),
    ):
        say(title, bold=True)
        for name, summary in entries.items():
            say(summary, first=f"  {name:<18} ")
        say()


def main() -> NoReturn:
    """Exits with 0 when done, 1 if work failed, 2 on bad input, 130 or 143 on a signal."""

    gc.set_threshold(50_000)  # At the usual 700, collections take a sixth of the imports' time.
    atexit.register(gc.freeze)  # And the last one takes seconds.
    _stop_on_signals()
    # Typer would stretch its help over the whole of a wide terminal.
    width = min(_HELP_WIDTH, shutil.get_terminal_size((_HELP_WIDTH, 0)).columns)
    os.environ.setdefault("TERMINAL_WIDTH", str(width))
    arguments = sys.argv[1:]
    # Settings and options with no command before them are those of `run quick`.
    if not arguments or (arguments[0] not in ("-h", "--help") and _is_option(arguments[0])):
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
        sys.exit(128 + interruption.args[0])
    sys.exit(0)


def _complain(message: str) -> None:
    from study.console.output import say

    say(message, error=True)


def _stop_on_signals() -> None:
    def interrupt(number: int, _frame: object) -> NoReturn:
        raise Interrupted(number)

    def try_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised inside a finaliser."""
        if isinstance(lost.exc_value, Interrupted):
            threading.Timer(0.05, os.kill, (os.getpid(), *lost.exc_value.args)).start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = try_again
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)


def _is_setting(argument: str) -> bool:
    return "=" in argument and not os.path.exists(argument)  # noqa: PTH110 - never raises


def _is_option(argument: str) -> bool:
    return argument.startswith("-") or "=" in argument
