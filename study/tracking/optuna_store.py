"""optuna.db: every search as an Optuna study, for Optuna's own plots and its dashboard."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from study.config.keys import as_typed
from study.config.tuning import is_range
from study.core.atomic import PARTIAL
from study.core.records import Fit, Status
from study.metrics import METRICS
from study.store.runs import Run
from study.tracking.uris import store_uri

DATABASE = "optuna.db"
_STATES: dict[Status, str] = {"ok": "COMPLETE", "pruned": "PRUNED"}
_STAMPS = (
    "SELECT study_name, COALESCE(value_json, '\"\"') FROM studies s LEFT JOIN "
    "study_user_attributes a ON a.study_id = s.study_id AND key = 'stamp'"
)


def write_searches(runs: Sequence[Run], folder: Path) -> None:
    """Only those that are missing or outdated, so that notes made in the dashboard stay.

    The rows are written with SQL, since Optuna takes 40 ms to store a trial.
    """
    path, searches = folder / DATABASE, {run.label: run for run in runs if run.trials}
    stamps = _stamps(path)
    changed = [run for label, run in searches.items() if (stamps or {}).get(label) != run.stamp]
    if not changed:
        return
    if stamps is None:
        _create(path)
    for run in changed:
        if run.label in (stamps or {}):
            _delete(path, run.label)
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        for run in changed:
            _insert_study(database, run)


def _stamps(path: Path) -> dict[str, str] | None:
    """None for a file that is missing or damaged."""
    if not path.exists():
        return None
    with closing(sqlite3.connect(path, timeout=30)) as database:
        try:
            return {name: json.loads(stamp) for name, stamp in database.execute(_STAMPS)}
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise
            return None


def _storage(path: Path) -> Any:
    from optuna.storages import RDBStorage

    return RDBStorage(store_uri(path))


def _create(path: Path) -> None:
    """Under another name first, since a kill would leave only some of its tables."""
    (draft := path.with_name(path.name + PARTIAL)).unlink(missing_ok=True)
    _storage(draft).engine.dispose()
    draft.replace(path)


def _delete(path: Path, name: str) -> None:
    storage = _storage(path)
    storage.delete_study(storage.get_study_id_from_name(name))
    storage.engine.dispose()


def _insert(database: sqlite3.Connection, table: str, **values: object) -> int | None:
    """By name, so that a change to Optuna's tables is an error and not a shifted value."""
    sql = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    return database.execute(sql, list(values.values())).lastrowid


def _insert_study(database: sqlite3.Connection, run: Run) -> None:
    sign = METRICS[run.arm.metric].sign
    study = _insert(database, "studies", study_name=run.label)
    insert = partial(_insert, database, study_id=study)
    insert("study_directions", direction="MINIMIZE" if sign > 0 else "MAXIMIZE", objective=0)
    names = json.dumps([f"validation {run.arm.metric}"])
    insert("study_system_attributes", key="study:metric_names", value_json=names)
    for key, value in {**run.cell._asdict(), "stamp": run.stamp}.items():
        insert("study_user_attributes", key=key, value_json=json.dumps(value))
    is_layerwise = any(len(set(fit.start_rates)) > 1 for fit in run.trials)
    params = [_params(run, fit, is_layerwise) for fit in run.trials]
    distributions = _distributions(run, params)
    for number, (fit, chosen) in enumerate(zip(run.trials, params, strict=True)):
        times = {"datetime_start": _time(fit.started), "datetime_complete": _time(fit.ended)}
        trial = insert("trials", number=number, state=_STATES.get(fit.status, "FAIL"), **times)
        for table, values in _trial_rows(fit, sign, chosen, distributions):
            _insert(database, table, trial_id=trial, **values)


def _trial_rows(
    fit: Fit, sign: float, params: Mapping[str, Any], distributions: Mapping[str, Any]
) -> Iterator[tuple[str, dict[str, Any]]]:
    from optuna.distributions import distribution_to_json

    for name, value in params.items():
        each = distributions[name]
        row = {"param_name": name, "param_value": each.to_internal_repr(value)}
        yield "trial_params", row | {"distribution_json": distribution_to_json(each)}
    if fit.status in _STATES and (loss := fit.validation_loss) is not None:
        yield "trial_values", {"objective": 0, "value": sign * loss, "value_type": "FINITE"}
    for check in fit.checks:
        if check.loss is not None and math.isfinite(check.loss):
            row = {"step": check.step, "intermediate_value": sign * check.loss}
            yield "trial_intermediate_values", row | {"intermediate_value_type": "FINITE"}
    for key in ("status", "seconds", "steps"):
        yield "trial_user_attributes", {"key": key, "value_json": json.dumps(getattr(fit, key))}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


def _params(run: Run, fit: Fit, is_layerwise: bool) -> dict[str, Any]:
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


def _distributions(run: Run, params: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A range is logarithmic, as it was searched, unless it has to hold a rate of 0."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    settings = run.arm.settings
    found: dict[str, Any] = {}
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
            found[name] = (IntDistribution if is_count else FloatDistribution)(
                low, high, log=low > 0
            )
    return found
