"""What a method is: a generator that asks for one seed's trainings and returns a predictor."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal

from study.config.schema import Settings
from study.core.records import Fit
from study.core.specs import Estimator, FitSpec, PredictorSpec

Role = Literal["learned", "searched", "control", "reference"]
"""A method's part in the comparison, by which the report chooses pairs and colours.

Its rates are `learned` in one training, or `searched` over several. A `control` tests an
explanation, and a `reference` is a rival.
"""

Procedure = Generator[Sequence[FitSpec], Sequence[Fit], PredictorSpec]
"""A generator that yields lists of `FitSpec`, is sent their `Fit`s, and returns its predictor.

It is replayed from the records after an interruption, so it must ask for the same each time.
"""


def best_of(fits: Sequence[Fit]) -> Fit:
    """Return the training with the lowest validation loss.

    Those that diverged, crashed or were pruned are passed over. If all were, the last is returned.
    """
    ended = [fit for fit in fits if fit.status == "ok"]
    return min(ended, key=lambda fit: fit.validation_loss or 0.0, default=fits[-1])


@dataclass(frozen=True)
class Method:
    """A built-in method: how it chooses dropout rates, and how the report treats it.

    To add one, write its `procedure`, and enter the `Method` in `study.methods.METHODS`. For a
    single study, a layer or a rate rule in a file of your own is enough: see `study.methods.own`.

    Example:
        >>> from study.core.specs import Given
        >>> def procedure(settings, seed, seeds):
        ...     rates = settings.fixed.p, settings.fixed.p / 2
        ...     trials = yield [FitSpec(seed, "fixed", Given(p)) for p in rates]
        ...     return PredictorSpec(fits=[best_of(trials)], trials=trials)
        >>> method = Method("fixed.p or half of it", "searched", procedure, "fixed", ("fixed",))
    """

    summary: str
    """A few words on what it does, which the command `list` shows."""
    role: Role
    """Its part in the comparison, which is `learned`, `searched`, `control` or `reference`."""
    procedure: Callable[[Settings, int, Sequence[int]], Procedure]
    """Its generator function, which is given the settings, the seed, and all seeds of the study."""
    rule: str
    """The rate rule of the trainings that it returns. It reads that rule's config keys."""
    options: tuple[str, ...] = ()
    """The entries of `study.identity.METHOD_OPTIONS` that it reads, and any other rule's keys.

    Only a change of these starts a new run, and only a sweep of these reaches the method.
    """
    estimator: Estimator | None = None
    """The estimator that it fits in place of the study's network, if any."""
    as_is: bool = False
    """Whether it leaves a user's network with the dropout that it has."""
    tunes: bool = False
    """Whether it searches the keys of `tune` itself, beside its rates."""
    tables_only: bool = False
    """Whether it runs only on tables."""
    acts: bool = False
    """Whether an agent can use it, since it asks for one training and compares nothing."""
    in_paper: bool = False
    """Whether Gal, Hron and Kendall's tables have a row for it, under its rule."""
