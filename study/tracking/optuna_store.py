"""optuna.db: every search as an Optuna study, for Optuna's own plots and its dashboard."""

import math
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from study.config.keys import as_typed
from study.config.tuning import is_range
from study.core.atomic import PARTIAL
from study.core.records import Fit, Status
from study.metrics import METRICS
from study.store.runs import Run
from study.tracking.sqlite import quick_connections
from study.tracking.uris import store_uri

DATABASE = "optuna.db"
_STATES: dict[Status, TrialState] = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED}


def write_searches(runs: Sequence[Run], folder: Path) -> None:
    """Write the searches that are missing or outdated, so that notes on the others stay."""
    searches = [run for run in runs if run.trials]
    if not searches:
        return
    with _opened(folder / DATABASE) as storage:
        stamps = {s.study_name: s.user_attrs.get("stamp") for s in storage.get_all_studies()}
        for run in searches:
            if stamps.get(run.label) != run.stamp:
                if run.label in stamps:
                    optuna.delete_study(study_name=run.label, storage=storage)
                _write_study(storage, run)


@contextmanager
def _opened(path: Path) -> Iterator[RDBStorage]:
    """Open the file, after creating it if it is missing or damaged."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if not _is_database(path):
        _create(path)
    with quick_connections(path):
        yield RDBStorage(store_uri(path))


def _is_database(path: Path) -> bool:
    if not path.exists():
        return False
    with closing(sqlite3.connect(path, timeout=30)) as database:
        try:
            return bool(database.execute("SELECT name FROM sqlite_master").fetchall())
        except sqlite3.OperationalError:  # Busy, not damaged.
            raise
        except sqlite3.DatabaseError:
            return False


def _create(path: Path) -> None:
    """Create it under another name first, since a kill would leave only some of its tables."""
    draft = path.with_name(path.name + PARTIAL)
    draft.unlink(missing_ok=True)
    with quick_connections(draft):
        RDBStorage(store_uri(draft))
    draft.replace(path)


def _write_study(storage: RDBStorage, run: Run) -> None:
    sign = METRICS[run.arm.metric].sign
    study = optuna.create_study(
        storage=storage, study_name=run.label, direction="minimize" if sign > 0 else "maximize"
    )
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.set_metric_names([f"validation {run.arm.metric}"])
    for key, value in run.cell._asdict().items():
        study.set_user_attr(key, value)
    is_layerwise = any(len(set(fit.start_rates)) > 1 for fit in run.trials)
    params = [_params(run, fit, is_layerwise) for fit in run.trials]
    distributions = _distributions(run, params)
    # SQLAlchemy then inserts a trial's intermediate values together, which saves a third.
    with storage.scoped_session.no_autoflush:
        for fit, chosen in zip(run.trials, params, strict=True):
            study.add_trial(_trial(fit, sign, chosen, distributions))
    study.set_user_attr("stamp", run.stamp)  # Last, so that a half-written study is replaced.


def _trial(
    fit: Fit, sign: float, params: dict[str, Any], distributions: Mapping[str, BaseDistribution]
) -> FrozenTrial:
    """Return a training as an Optuna trial. `sign` turns its losses into the metric's values."""
    loss = fit.validation_loss if fit.status in _STATES else None
    trial = create_trial(
        state=_STATES.get(fit.status, TrialState.FAIL),
        value=None if loss is None else sign * loss,
        params=params,
        distributions={name: distributions[name] for name in params},
        intermediate_values={
            check.step: sign * check.loss
            for check in fit.checks
            if check.loss is not None and math.isfinite(check.loss)
        },
        user_attrs={"status": fit.status, "seconds": fit.seconds, "steps": fit.steps},
    )
    trial.datetime_start = datetime.fromtimestamp(fit.started)
    trial.datetime_complete = datetime.fromtimestamp(fit.ended)
    return trial


def _params(run: Run, fit: Fit, is_layerwise: bool) -> dict[str, Any]:
    """Return the values that the search chose for one trial: its rates and any tuned settings."""
    rates = {f"p/{layer}": p for layer, p in zip(fit.layers, fit.start_rates, strict=True)}
    if not is_layerwise:
        rates = dict(zip(["p"], fit.start_rates, strict=False))  # A trial that crashed has none.
    changes = {**run.arm.settings, **run.changes.get(fit.key, {})}
    tuned = {
        key: changes[key] if is_range(values) else as_typed(changes[key])
        for key, values in run.arm.settings.get("tune", {}).items()
        if key in changes
    }
    return (rates if run.arm.role == "searched" else {}) | tuned


def _distributions(run: Run, params: Sequence[Mapping[str, Any]]) -> dict[str, BaseDistribution]:
    """Return each parameter's range. It is logarithmic, unless it has to hold a rate of 0."""
    settings = run.arm.settings
    found: dict[str, BaseDistribution] = {}
    for name in dict.fromkeys(name for each in params for name in each):
        tried = [each[name] for each in params if name in each]
        values = (
            settings.get("tune", {}).get(name)
            or settings.get("grid.rates")
            or [float(settings["search.low"]), settings["search.high"]]
        )
        if isinstance(tried[0], str):
            found[name] = CategoricalDistribution(
                list(dict.fromkeys([*map(as_typed, values), *tried]))
            )
        else:
            low, high = min(*values, *tried), max(*values, *tried)
            is_count = all(isinstance(value, int) for value in (*values, *tried))
            distribution = IntDistribution if is_count else FloatDistribution
            found[name] = distribution(low, high, log=low > 0)
    return found
