"""Plain descriptions of work. Methods write them, and the engines follow them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings, Transforms
from datamodules.core.image_processor import ImageProcessor
from datamodules.core.pretrained import Pretrained
from datamodules.core.tokenizer import Tokenizer
from datamodules.core.user_code import Code
from datamodules.images.backbone import Backbone, BackboneVersion
from study.config.budget import with_budget
from study.config.keys import overridden
from study.config.schema import Settings
from study.core.records import Fit

STOP = "stop"
"""A file of this name beside a job's saved state ends the job."""

_SMALL_MLP_WEIGHTS = 100_000
"""Up to this size an MLP's weights stay in a core's cache, and a GPU would wait for Python."""

Pruner = Callable[[int, float], bool]
"""Is told a step and its validation loss, and answers whether to stop."""


class Rates(Protocol):
    """Where a fit's rates start. They are drawn where it trains, since its layers show there."""

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]: ...

    def describe(self) -> object:
        """All that determines them, as JSON, for the fit's key."""


@dataclass(frozen=True)
class Given:
    """One rate for all layers, or one for each."""

    rates: float | Sequence[float]

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        if len(rates := self.describe()) not in (1, len(layers)):
            raise ValueError(f"{len(rates)} rates were given for {len(layers)} layers.")
        return rates * (len(layers) // len(rates)), None

    def describe(self) -> list[float]:
        rates = list(map(float, self.rates if isinstance(self.rates, Sequence) else [self.rates]))
        return rates[:1] if len(set(rates)) == 1 else rates


@dataclass(frozen=True)
class FitSpec:
    """One training, as a method asks for it. Methods that ask for the same one share it."""

    seed: int
    rule: str = "off"
    """A name in `study.core.rules.RULES`."""
    rates: Rates = field(default=Given(0.0))
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Config keys that differ from the study's, such as `{"train.lr": 0.001}`."""
    tuning: Callable[[], Mapping[str, Any]] | None = None
    """Draws more of them where it trains. The description of `rates` must cover it."""
    replica: int = 0
    """Another number gives other initial weights, batches and masks on the same split."""
    refit: bool = False
    """Train on the validation rows too."""
    last_step: int | None = None
    """Stop here, though the schedule is that of `train.steps`."""
    to_beat: float | None = None
    """Save no weights unless the validation loss is below this. It is no part of the key."""


@dataclass(frozen=True)
class PredictorSpec:
    """A method's answer."""

    fits: Sequence[Fit]
    """Their predictions are pooled."""
    trials: Sequence[Fit] = ()
    """Those among which a search chose, in the order of trying."""
    step: str | None = None
    """A name in `study.posthoc.STEPS`."""


class Holdout(NamedTuple):
    """A study's training and validation rows, as batches of features and targets."""

    training: Iterable[tuple[NDArray[Any], NDArray[Any]]]
    validation: Iterable[tuple[NDArray[Any], NDArray[Any]]]


class Estimator(Protocol):
    """What a reference fits in place of a network. Its state is arrays, so nothing is pickled."""

    name: str
    """That of its method."""

    def fit(
        self,
        batches: Iterable[tuple[NDArray[Any], NDArray[Any]]],
        classes: int,
        holdout: Holdout | None = None,
    ) -> dict[str, NDArray[Any]]:
        """From one pass over the training rows. A regression has no classes.

        If `holdout` is given, rows depend on each other, so the estimator must choose its settings
        on that split, and not on a random one of its own.
        """

    def outputs(self, state: Mapping[str, NDArray[Any]], x: NDArray[Any]) -> NDArray[Any]:
        """As a network's, (rows, outputs, ...): logits, or a mean and a log variance."""


@dataclass(frozen=True)
class UserCode:
    """The user's code that has a part in a fit."""

    model: Code | None = None
    method: Code | None = None
    """A method that is a dropout layer."""
    as_is: bool = False
    """Whether the model keeps its own dropout."""
    pretrained: Pretrained | None = None
    backbone: BackboneVersion | None = None
    rule: Code | None = None
    """A method that sets the rates of the study's own dropout. Its fits have the rule `fixed`."""
    rule_is_scheduled: bool = False
    method_is_searched: bool = False
    """Whether the layer is given its fit's rate, and not `fixed.p`."""

    @property
    def refits_from_start(self) -> bool:
        """Whether a refit must be given the rate that the chosen fit was given, to repeat it."""
        return self.rule_is_scheduled or self.method_is_searched

    def check_dependencies(self) -> None:
        """Raises an InputError if a file or a variable that the code reads has changed."""
        for code in filter(None, (self.model, self.method, self.rule)):
            code.check_dependencies()


@dataclass(frozen=True)
class NetworkSpec:
    """All that a network is built from. The settings hold no `auto`."""

    info: DatasetInfo
    model: str
    settings: Settings
    code: UserCode = field(default=UserCode())
    estimator: Estimator | None = None
    """Stands in for the model."""
    estimator_validates: bool = False
    """Whether the estimator chooses its own settings on the study's validation rows."""

    @property
    def outputs(self) -> int:
        """The classes, or a mean with its log variance unless that is one learned value."""
        return len(self.info.classes) or (1 if self.settings.model.noise == "constant" else 2)

    @property
    def hidden(self) -> list[int]:
        widths = self.settings.model.hidden
        assert widths != "auto"
        return widths

    @property
    def device(self) -> str:
        """The setting `train.device`, but `cpu` in place of `auto` where a GPU would not help."""
        setting = self.settings.train.device
        if setting == "auto" and (self.estimator or self._is_small_mlp):
            return "cpu"
        return setting

    @property
    def _is_small_mlp(self) -> bool:
        if self.model != "mlp":
            return False
        embedded = self.info.inputs * (1 + 2 * int(self.settings.model.frequencies))
        widths = [embedded, *self.hidden, self.outputs]
        return sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths)) <= _SMALL_MLP_WEIGHTS

    @property
    def likelihood(self) -> str:
        """A name in `study.likelihoods.LIKELIHOODS`."""
        if self.info.classes:
            return "categorical"
        if self.estimator and self.settings.likelihood == "student-t":
            return "gaussian"  # An estimator has no degrees of freedom to learn.
        return self.settings.likelihood

    @property
    def has_floor(self) -> bool:
        info = self.info
        return self.settings.model.grid_floor and info.layout == "rows" and not info.classes

    @property
    def beta(self) -> float:
        """Of the beta-NLL."""
        return 0.0 if self.info.classes else self.settings.train.beta

    @property
    def mixed(self) -> bool:
        large = self.info.layout in ("images", "text", "tokens")
        return large and self.settings.train.precision == "mixed"

    @property
    def tokenizer(self) -> Tokenizer | None:
        if not (self.code.pretrained and (tokenizer := self.code.pretrained.tokenizer)):
            return None
        if cut_at := self.settings.pretrained.tokens:
            return replace(tokenizer, longest=cut_at, in_windows=False)
        return tokenizer

    @property
    def image_processor(self) -> ImageProcessor | None:
        return self.code.pretrained.processor if self.code.pretrained else None

    @property
    def backbone(self) -> Backbone | None:
        if self.model != "pretrained-head" or self.estimator:
            return None
        options = self.settings.backbone
        blocks, device = tuple(options.blocks), self.settings.train.device
        return Backbone(options.source, options.cell, blocks, device, self.code.backbone)

    def with_settings(self, changes: Mapping[str, Any]) -> "NetworkSpec":
        if not changes:
            return self
        return replace(self, settings=with_budget(overridden(self.settings, changes), self.info))

    def loading(self, refit: bool = False) -> LoaderSettings:
        train, images = self.settings.train, self.settings.images
        pixels = self.code.pretrained.pixels if self.code.pretrained else None
        own_size = pixels.size if pixels else None
        size = (images.size[0], images.size[1]) if images.size else own_size
        mixed = train.precision == "mixed"
        keys: dict[str, Any] = dict(images, size=size, processor=self.image_processor)
        shown = Transforms(**keys, backbone=self.backbone, mixed=mixed, tokenizer=self.tokenizer)
        return LoaderSettings(
            steps=int(train.steps),
            batch_size=int(train.batch_size),
            validation_rows=int(self.settings.validation.rows),
            refit=refit,
            train_rows=train.rows,
            transforms=shown,
            input_clip=None if self.estimator else self.settings.model.input_clip,
            calibration_rows=int(self.settings.validation.calibration),
            context=self.settings.model.context,
        )


@dataclass(frozen=True)
class Setup:
    """What the fits or evaluations of one job have in common."""

    dataset: Dataset
    network: NetworkSpec
