"""Measures how near `prediction` is to a skewed target's mean, and what its interval covers.

The tables are generated, so each row's true mean is known. The default likelihood is compared with
Student-t and plain Gaussian noise, under `concrete-heldout`.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.markdown import markdown_table
from study import load_predictions
from study.commands.preparation import prepare
from study.scheduling.scheduler import Listener, Scheduler
from study.scheduling.workers import InProcess

Array = NDArray[np.float64]
Noise = Callable[[np.random.Generator, int], Array]
"""A function that draws a given number of multiplicative errors, whose mean is 1."""

LIKELIHOODS = ("auto", "student-t", "gaussian")
KNOWN_ROWS = 2_500
TEST_ROWS = 2_500
SEEDS = 3


def _gamma(shape: float) -> Noise:
    return lambda generator, rows: generator.gamma(shape, 1 / shape, rows)


def _log_normal(generator: np.random.Generator, rows: int) -> Array:
    return generator.lognormal(-0.5, 1, rows)


def _pareto(generator: np.random.Generator, rows: int) -> Array:
    return 1.5 * generator.pareto(2.5, rows)


def _either_sign(generator: np.random.Generator, rows: int) -> Array:
    return generator.normal(1, 1.2, rows)


def _with_zeros(share: float, amounts: Noise) -> Noise:
    def noise(generator: np.random.Generator, rows: int) -> Array:
        return (generator.random(rows) > share) * amounts(generator, rows) / (1 - share)

    return noise


NOISES: dict[str, Noise] = {
    "log-normal": _log_normal,
    "gamma": _gamma(0.7),
    "pareto": _pareto,
    "45% zeros": _with_zeros(0.45, _gamma(1.5)),
    "80% zeros": _with_zeros(0.8, _gamma(3)),
    "85% zeros, even amounts": _with_zeros(0.85, _gamma(30)),
    "90% zeros, long tail": _with_zeros(0.9, _log_normal),
    "60% zeros, either sign": _with_zeros(0.6, _either_sign),
}
KINDS = [*NOISES, "counts", "left skew"]


def draw(kind: str, rows: int) -> tuple[Array, Array, Array]:
    """Return a table's features, its targets, and the targets' true means."""
    generator = np.random.default_rng(0)
    x = generator.uniform(size=(rows, 3))
    means = np.exp(1.2 * x[:, 0] + 0.5 * x[:, 1])
    if kind == "counts":
        return x, generator.poisson(means / 15).astype(float), means / 15
    if kind == "left skew":
        return x, -means * _log_normal(generator, rows), -means
    return x, means * NOISES[kind](generator, rows), means


def _cells(kind: str, folder: Path) -> list[str]:
    """Return the training targets' mean, then each likelihood's mean prediction and coverage.

    The means are shares of the true one.
    """
    x, y, means = draw(kind, KNOWN_ROWS + TEST_ROWS)
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    frame["target"] = y
    frame["part"] = ["train"] * KNOWN_ROWS + ["test"] * TEST_ROWS
    frame.to_csv(path := folder / "table.csv", index=False)
    source = {"table": str(path), "target": "target", "task": "regression", "split_column": "part"}
    config = {"datasets": "table", "data": {"table": source}, "methods": "concrete-heldout"}
    true_mean = means[KNOWN_ROWS:].mean()
    cells = []
    for likelihood in LIKELIHOODS:
        settings = [f"likelihood={likelihood}", f"seeds={SEEDS}", "keep_models=0"]
        # Only as far as the records, since MLflow and the report would take most of the time.
        prepared = prepare(config, settings, folder / likelihood)
        with prepared.folder.locked(), closing(InProcess()) as workers:
            prepared.folder.adopt(prepared.manifest)
            Scheduler(prepared.loads, prepared.folder).run(workers, Listener())
        rows = load_predictions(folder / likelihood).query("inference == 'mc'")
        share = rows.prediction.mean() / true_mean
        coverage = rows.target.between(rows.lower_95, rows.upper_95).mean()
        cells.append(f"{share:.2f}, {coverage:.0%}")
    _, training_targets = prepared.loads[0].planned.setup.dataset.training_rows(0)
    return [f"{training_targets.mean() / true_mean:.2f}", *cells]


def main() -> None:
    rows = []
    for kind in KINDS:
        with TemporaryDirectory() as folder:
            rows.append([kind, *_cells(kind, Path(folder))])
    print(markdown_table(["Targets", "Training rows", *LIKELIHOODS], rows))


if __name__ == "__main__":
    main()
