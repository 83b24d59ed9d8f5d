"""Plain descriptions of what to train. Methods write them and the training layer follows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from datamodules.core.dataset import Dataset, DatasetInfo, LoaderSettings, Transforms
from datamodules.core.user_code import Code
from datamodules.images.backbone import Backbone
from study.config.schema import Settings

Learning = Literal["off", "fixed", "elbo", "heldout"]
"""No dropout; constant rates; rates learned by the paper's objective; or from validation rows."""

STOP = "stop"
"""A file of this name beside a job's saved state ends the job."""

Pruner = Callable[[int, float], bool]
"""Is told a step and its validation loss, and answers whether to stop."""


@dataclass(frozen=True)
class UserCode:
    """The user's code that has a part in a training."""

    model: Code | None = None
    method: Code | None = None
    as_is: bool = False
    """Whether the model keeps its own dropout."""


@dataclass(frozen=True)
class NetworkSpec:
    """All that a network is built from. The settings hold no `auto`."""

    info: DatasetInfo
    model: str
    settings: Settings
    own: UserCode

    @property
    def is_plain_mlp(self) -> bool:
        return self.model == "mlp" and not self.own.method

    @property
    def outputs(self) -> int:
        """The classes, or a mean with its log variance unless that is one learned value."""
        return len(self.info.classes) or (1 if self.settings.model.noise == "constant" else 2)

    @property
    def backbone(self) -> Backbone | None:
        source, cell, blocks = (value for _, value in self.settings.backbone)
        return Backbone(source, cell, tuple(blocks)) if self.model == "pretrained-head" else None


@dataclass(frozen=True)
class Setup:
    """What the trainings of one job have in common."""

    dataset: Dataset
    model: str
    settings: Settings
    own: UserCode = UserCode()
    kept_seeds: frozenset[int] = frozenset()
    """Those whose models come back with their outcomes."""

    @property
    def spec(self) -> NetworkSpec:
        return NetworkSpec(self.dataset.info, self.model, self.settings, self.own)

    @property
    def stack_size(self) -> int:
        """The most networks that train together."""
        stacks = self.spec.is_plain_mlp and self.dataset.stackable
        return self.settings.train.stack if stacks else 1

    def loading(self, refit: bool = False) -> LoaderSettings:
        settings = self.settings
        train, images, backbone = settings.train, settings.images, self.spec.backbone
        size = (images.size[0], images.size[1]) if images.size else None
        mixed = train.precision == "mixed"
        view = Transforms(size, images.crop, images.full_frames, images.flip, backbone, mixed)
        rows = int(settings.validation.rows)
        return LoaderSettings(
            int(train.steps), int(train.batch_size), rows, refit, train.rows, view
        )


class Rates(Protocol):
    """A plain description from which the machine that trains derives the starting rates."""

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]: ...


@dataclass(frozen=True)
class Given:
    """One rate for all layers, or one for each."""

    rates: tuple[float, ...]

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        return list(self.rates) * (len(layers) // len(self.rates)), None


@dataclass(frozen=True)
class Training:
    """One model to train and score."""

    seed: int
    learning: Learning
    rates: Rates
    networks: int = 1
    """More than one makes an ensemble."""
    refit_steps: tuple[int, ...] | None = None
    """Train on the validation rows too, and stop each network at its step."""
    trial: int | None = None
    """Its number, if it is a trial of a search."""
    to_beat: float | None = None
    """Skip the test unless the validation loss is below this, as the model cannot be chosen."""
