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
"""A function that is given a step and its validation loss, and returns whether to stop."""


class Rates(Protocol):
    """The source of a training's starting rates, such as `Given`.

    It is asked on the worker that trains, since the network's layers are known only there.
    """

    def start(self, layers: Sequence[str]) -> tuple[list[float], Pruner | None]:
        """Return a rate for each of these named layers, and a pruner if the training has one."""

    def describe(self) -> object:
        """Return all that determines the rates, as JSON values, for the training's key."""


@dataclass(frozen=True)
class Given:
    """Starting rates that are simply given: one for all layers, or one for each.

    Example:
        >>> Given(0.2).start(["input", "hidden1"])
        ([0.2, 0.2], None)
    """

    rates: float | Sequence[float]

    def start(self, layers: Sequence[str]) -> tuple[list[float], None]:
        rates = self.describe()
        if len(rates) not in (1, len(layers)):
            raise ValueError(f"{len(rates)} rates were given for {len(layers)} layers.")
        return rates * (len(layers) // len(rates)), None

    def describe(self) -> list[float]:
        given = self.rates if isinstance(self.rates, Sequence) else [self.rates]
        rates = [float(rate) for rate in given]
        return rates[:1] if len(set(rates)) == 1 else rates


@dataclass(frozen=True)
class FitSpec:
    """The description of one training, which a method yields to have it carried out.

    `FitSpec(seed)` alone trains without dropout. Methods that ask for the same training share it.

    Example:
        >>> fixed = FitSpec(seed=0, rule="fixed", rates=Given(0.2))
        >>> learned = FitSpec(0, "heldout", Given(0.1), settings={"train.lr": 0.001})
    """

    seed: int
    """The seed, which determines the split, the initial weights, the batches and the masks."""
    rule: str = "off"
    """The name in `study.core.rules.RULES` of the rule that moves the rates in training."""
    rates: Rates = field(default=Given(0.0))
    """The rates that the rule is given, which is where learned ones start."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Config keys that differ from the study's, such as `{"train.lr": 0.001}`."""
    tuning: Callable[[], Mapping[str, Any]] | None = None
    """A function that draws further settings on the worker. `rates.describe()` must cover it."""
    replica: int = 0
    """A number for other initial weights, batches and masks on the same split."""
    refit: bool = False
    """Whether to train on the validation rows too."""
    last_step: int | None = None
    """The step to stop at, if before `train.steps`. The schedules stay those of `train.steps`."""
    to_beat: float | None = None
    """A validation loss to beat, or else no weights are saved. It is no part of the key."""


@dataclass(frozen=True)
class PredictorSpec:
    """What a method returns: the trainings that make its predictions.

    Example:
        A method that compares two rates ends like this::

            trials = yield [FitSpec(seed, "fixed", Given(p)) for p in (0.1, 0.3)]
            return PredictorSpec(fits=[best_of(trials)], trials=trials)
    """

    fits: Sequence[Fit]
    """The trainings, all of the run's own seed. Several predict as an ensemble."""
    trials: Sequence[Fit] = ()
    """The candidates among which a search chose, in the order in which they were tried."""
    step: str | None = None
    """The name in `study.posthoc.STEPS` of a post-hoc step to fit on top, if any."""


class Holdout(NamedTuple):
    """A study's training and validation rows, as batches of features and targets."""

    training: Iterable[tuple[NDArray[Any], NDArray[Any]]]
    validation: Iterable[tuple[NDArray[Any], NDArray[Any]]]


class Estimator(Protocol):
    """A model that a reference method fits in place of a network, such as ridge regression.

    An estimator has a `name`, and implements `fit` and `outputs`. Its fitted state is a dict of
    arrays, so nothing is pickled. `study/methods/linear.py` is an example, and
    `study.methods.estimators.reference` makes a method of one.
    """

    name: str
    """The name of its method."""

    def fit(
        self,
        batches: Iterable[tuple[NDArray[Any], NDArray[Any]]],
        classes: int,
        holdout: Holdout | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Fit the model, and return its state as named arrays.

        Args:
            batches: One pass over the training rows, as inputs (rows, ...) and targets (rows, ...).
                A regression's targets are standardised.
            classes: The number of classes, which is 0 for a regression.
            holdout: The study's own split, given where rows depend on each other. The estimator
                must then choose its settings on that split, and not on a random one of its own.
        """

    def outputs(self, state: Mapping[str, NDArray[Any]], x: NDArray[Any]) -> NDArray[Any]:
        """Return (rows, outputs, ...) as a network does: logits, or a mean and a log variance."""


@dataclass(frozen=True)
class UserCode:
    """The user's code, and any pretrained model, that has a part in a training."""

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
        """Raise an InputError if a file or a variable that the code reads has changed."""
        for code in filter(None, (self.model, self.method, self.rule)):
            code.check_dependencies()


@dataclass(frozen=True)
class NetworkSpec:
    """The description that a network is built from, with the `auto` of its settings resolved."""

    info: DatasetInfo
    model: str
    settings: Settings
    code: UserCode = field(default=UserCode())
    estimator: Estimator | None = None
    """The estimator that a reference method fits in place of the model."""
    estimator_validates: bool = False
    """Whether the estimator chooses its own settings on the study's validation rows."""

    @property
    def outputs(self) -> int:
        """One output per class, or a mean with a log variance unless the noise is constant."""
        return len(self.info.classes) or (1 if self.settings.model.noise == "constant" else 2)

    @property
    def hidden(self) -> list[int]:
        """The widths of an MLP's hidden layers."""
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
        """Whether the noise has a lower bound, from the grid that the targets may lie on."""
        info = self.info
        return self.settings.model.grid_floor and info.layout == "rows" and not info.classes

    @property
    def beta(self) -> float:
        """The beta of the beta-NLL, which is 0 for classes."""
        return 0.0 if self.info.classes else self.settings.train.beta

    @property
    def mixed(self) -> bool:
        """Whether the network may run in mixed precision."""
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
        """Return a copy with these values by dotted config key."""
        if not changes:
            return self
        return replace(self, settings=with_budget(overridden(self.settings, changes), self.info))

    def loading(self, refit: bool = False) -> LoaderSettings:
        """Return how a training of this network reads its dataset."""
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
    """The dataset and the network that all trainings or evaluations of one job share."""

    dataset: Dataset
    network: NetworkSpec
