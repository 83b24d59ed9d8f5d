"""Every config key, with its meaning and range. The default values are in conf/defaults.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from datamodules.core.descriptions import Shift
from datamodules.core.sources import Name, Section, listed
from study.config.durations import checked_duration


def _whole(value: object) -> object:
    """Lets 1e4 stand for 10000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _counted(value: object) -> object:
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= 10_000:
        raise ValueError("should be a count from 1 to 10,000, or a list of seeds")
    return list(range(value))


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _none_or_listed(value: object) -> object:
    return [] if value is None else listed(value)


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("should name each entry once")
    return values


Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Side = Annotated[int, Field(ge=16)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Factor = Annotated[float, Field(ge=1)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[
    list[Name], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)
]
Seeds = Annotated[
    list[Annotated[int, Field(ge=0, lt=100_000)]],
    Field(min_length=1),
    BeforeValidator(_counted),
    AfterValidator(_distinct),
]


class Model(Section):
    hidden: Literal["auto"] | Annotated[list[Count], BeforeValidator(listed)]
    """The widths of the MLP's hidden layers. `auto` follows the number of training rows."""
    frequencies: Annotated[int, Field(ge=0)] | Literal["auto"]
    """Learned frequencies per number in the MLP's embedding. `auto` follows the table's size."""
    input_clip: Positive | None
    """A table's numbers are bent smoothly to stay within this many deviations; null for not."""
    activation: Literal["relu", "silu"]
    """The MLP's activation."""
    noise: Literal["heteroscedastic", "constant"]
    """Whether a regression's noise depends on the input or is one learned value."""
    grid_floor: bool
    """Where a table's targets lie on a grid, hold the noise's scale above half its step."""
    width: Count
    """Channels of SegNet's first stage, the CNN's last and the GPT; the pretrained head's scale."""
    depth: Count
    """The GPT's blocks."""
    heads: Count
    """Its heads of attention, which must divide `model.width`."""
    context: Count
    """The characters in a window of `shakespeare`."""
    masks: Literal["channel", "element"]
    """Whether a convolution loses whole channels or single elements."""
    dropped: Literal["outputs", "inputs"]
    """What each convolution of an FC-DenseNet loses. `outputs`, its new maps, is as published."""
    statistics: Literal["running", "batch"]
    """What a segmenter's BatchNorm uses in checks and tests. `batch` is the frame's own."""
    detail: Annotated[int, Field(ge=0)]
    """Channels of the pretrained head's branch for thin things; 0 for one small convolution."""


class Kl(Section):
    count: Literal["channels", "elements"]
    """What the entropy of `concrete` counts. `elements` is as in the authors' code."""
    entropy_weight: Literal["auto"] | Positive
    """A factor on the entropy term of `concrete` alone. `auto` is 100 for segmentation, else 1."""


class Convert(Section):
    include: Annotated[list[Name], BeforeValidator(listed)]
    """Patterns for the layers of your own network that get dropout; empty for all."""
    exclude: Annotated[list[Name], BeforeValidator(listed)]
    """Patterns for its layers that stay as they are."""
    where: Literal["auto", "all", "dropout", "in-place"]
    """As for [`convert`](python.md#convert). `auto` is `in-place` for `hf:NAME`, else `all`."""
    tie: Literal["auto"] | bool | Annotated[list[Name], BeforeValidator(listed)]
    """Patterns for layers that share a rate. `auto` ties the blocks of `hf:NAME` and `gpt`."""
    leftovers: Literal["learned", "removed"]
    """Dropout that no new rate replaces, as an LSTM's: `learned` gives it a rate in place."""


class Pretrained(Section):
    lr_share: NonNegative
    """The share of `train.lr` that the pretrained weights of `hf:NAME` get; 0 freezes them."""
    tokens: Annotated[int, Field(ge=4)] | None
    """Texts are cut to this many tokens; null reads them whole, in windows if need be."""


class Images(Section):
    size: Annotated[list[Side], Field(min_length=2, max_length=2)] | None
    """The width and height at which frames are trained on and scored; null for their own."""
    crop: Side | None
    """Train on random square crops of this side; null for whole frames."""
    full_frames: Annotated[float, Field(ge=0, le=1)]
    """The share of the steps, at the end, that train on whole frames."""
    flip: bool | Literal["auto"]
    """Mirror half of the training frames. `auto` mirrors the shipped datasets, and not yours."""
    zoom: Factor
    """Training crops are enlarged or shrunk at random, by up to this factor."""
    brightness: Factor
    """Training frames are made brighter or darker at random, by up to this factor."""


class Backbone(Section):
    source: str
    """A vision transformer: its name on huggingface.co, or a local folder."""
    cell: Annotated[int, Field(ge=2)]
    """The side, in the frame's pixels, that one token stands for. Smaller is finer and slower."""
    blocks: Annotated[list[int], Field(min_length=1), BeforeValidator(listed)]
    """The blocks whose outputs the head reads; -1 is the last."""


class Train(Section):
    steps: Count | Literal["auto"]
    """Optimiser steps per training. `auto` follows the number of training rows."""
    batch_size: Count | Literal["auto"]
    """Rows per step. `auto` follows the number of training rows."""
    rows: Annotated[int, Field(ge=2)] | None
    """Train on this many rows, drawn by the seed, or on a text's first characters; null for all."""
    optimiser: Literal["adam", "rmsprop", "muon"]
    """Of the weights; `muon` leaves all but convolutions to Adam. The logits always have Adam."""
    lr: Positive | Literal["auto"]
    """The peak learning rate for the weights. `auto` chooses one per seed, for all methods."""
    rate_lr: Positive
    """Adam's peak learning rate for the logits. A held-out step takes four times this."""
    schedule: Literal["cosine", "constant", "exponential"]
    """How both learning rates change after the warm-up."""
    decay: Annotated[float, Field(gt=0, le=1)]
    """The factor by which `exponential` lowers them."""
    decay_steps: Count
    """It does so every this many steps."""
    warmup: Share
    """The share of the steps over which the learning rates rise from 0."""
    clip: Positive | None
    """The largest norm of a network's weight gradient; null for no clipping."""
    beta: Annotated[float, Field(ge=0, le=1)]
    """A regression's rows count by their noise variance to this power; 0 for the plain NLL."""
    balance: Annotated[float, Field(gt=1)] | None
    """A class's pixels count by 1 / ln(this + their share) in training; null for all alike."""
    stack: Count
    """The most networks that train as one stack. 1 gives stand-alone times."""
    compiled: bool
    """Run an MLP's steps in C where the machine has a compiler. Only the rounding differs."""
    precision: Literal["float32", "mixed"]
    """`mixed` runs networks for images and text in bfloat16, where the hardware gets it right."""
    save_minutes: NonNegative
    """How often a network that trains alone saves the state that it can resume from."""
    device: Literal["auto", "cpu", "cuda"]
    """`auto` takes a CUDA GPU where torch can drive one, except for small MLPs."""


class Validation(Section):
    checks: Count
    """Evenly spaced validations per training. The best one's weights are saved."""
    tolerance: Share | Literal["auto"]
    """Save the latest validation whose loss is within this share of the best, and not the best."""
    samples: Count | Literal["auto"]
    """MC samples per check."""
    rows: Count | Literal["auto"]
    """The most validation rows, or frames, per check."""
    calibration: Annotated[int, Field(ge=0)] | Literal["auto"]
    """Validation rows held apart for `+conformal`: half at most, and a quarter or so by `auto`."""
    dropout_off: bool
    """Under `inference=mc`, also record each check's NLL with dropout off. It decides nothing."""


class Test(Section):
    samples: Count | Literal["auto"]
    """MC samples for the test metrics."""


class Fixed(Section):
    p: Share
    """The rate of `fixed` and `late`, and the one that a method of your own is given."""


class Late(Section):
    start: Rate
    """The share of the steps that `late` trains without dropout."""


class Grid(Section):
    rates: Annotated[
        list[Share], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)
    ]
    """The rates that the method `grid` tries."""


class Bounded(Section):
    """A section with a range of rates."""

    low: Share
    high: Rate

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"needs low ({self.low}) to be below high ({self.high})")
        return self


class Search(Bounded):
    trials: Count
    """Trials per search, and per method under `tune`."""
    prune: bool
    """Stop a trial whose best validation score is worse than the median of the finished ones."""
    warmup: Share
    """The share of the steps that a trial always gets before it may be pruned."""
    startup: Count
    """Trials that are drawn at random, and never pruned, before the sampler takes over."""
    low: Share
    """The lowest rate of the log-uniform range. With 0, no dropout is tried second."""
    high: Rate
    """The highest rate of the range."""
    first: Rate
    """The rate that is tried first; moved to the nearer bound if it lies outside the range."""
    shared: bool
    """Search on the first seed alone and train the others at its winner. Fixed splits only."""


class Heldout(Bounded):
    every: Count
    """Weight steps per step of the rates."""
    rows: Count | Literal["auto"]
    """Validation rows, or frames, per step of the rates."""
    samples: Annotated[int, Field(ge=2)] | Literal["auto"]
    """Samples that are combined into one prediction."""
    low: Share
    """The rates are held above this."""
    high: Rate
    """And below this: a network that has lost its input learns nothing that would bring it back."""
    prior_weight: NonNegative
    """How strongly they are pulled towards 0.2, or towards a pretrained model's own rates."""
    shrinkage: NonNegative
    """How strongly they are pulled towards one shared rate."""
    retrain: bool | Literal["auto"]
    """Also train at the shared rate, and keep the better network. `auto`: if `inference=mean`."""


class Ensemble(Section):
    size: Annotated[int, Field(ge=2)]
    """Networks per ensemble."""


class Agent(Section):
    episodes: Count
    """Planned episodes of a control task, after one random episode."""
    transitions: Annotated[int, Field(ge=5)] | None
    """How many of each episode's transitions it learns from, evenly spaced; `null` for all."""
    horizon: Count
    """Steps that the agent looks ahead."""
    candidates: Annotated[int, Field(ge=2)]
    """Action sequences that it compares in each round of planning."""
    particles: Count
    """MC samples of the dynamics for each candidate."""
    probes: Literal[0] | Annotated[int, Field(ge=10, le=4000)]
    """Fixed transitions, never trained on, on which each episode's model is scored; 0 for none."""


class Settings(Section):
    """All that determines one method's result on one dataset and seed."""

    init_p: Rate | Literal["random"]
    """Where learned and annealed rates start. `random` draws one per layer, from 0.01 to 0.7."""
    temperature: Positive
    """The temperature of the relaxed masks of `concrete`."""
    length_scale: NonNegative
    """The prior's length scale, which sets the weight penalty of every method."""
    kl_weight: NonNegative
    """The weight of the KL term in the loss. 1 is the paper's objective."""
    likelihood: Literal["auto", "student-t", "recentred-gaussian", "gaussian"]
    """The noise of a regression. `auto` is `student-t`, or `recentred-gaussian` if it is skewed."""
    refit: bool
    """Retrain at the chosen rates and step count on the training and validation rows."""
    metric: Annotated[str, BeforeValidator(_lowered)]
    """What the checkpoint, the search and the verdict go by."""
    inference: Literal["mc", "mean"]
    """Whether they go by sampled masks, or by the network with dropout off."""
    tune: dict[str, Annotated[list[Any], BeforeValidator(listed)]]
    """A map from a key to a range's two ends, or to a list. Every network method searches it."""
    shift: Annotated[list[Shift], BeforeValidator(_none_or_listed), AfterValidator(_distinct)]
    """Shifted test sets: `gap` for tables; `noise`, `blur` and `contrast` for images."""
    kl: Kl
    model: Model
    convert: Convert
    pretrained: Pretrained
    images: Images
    backbone: Backbone
    train: Train
    validation: Validation
    test: Test
    fixed: Fixed
    late: Late
    grid: Grid
    search: Search
    heldout: Heldout
    ensemble: Ensemble
    agent: Agent


class Study(Settings):
    """Settings, and what to run them on."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    """Names the default folder. By default, the study file's name."""
    experiment: Annotated[str, Field(min_length=1, max_length=500)] | None
    """Names the MLflow experiment, if that is not to be `name`."""
    datasets: Names
    """The datasets: from `list`, or from `data`. By default those of `data`, if it has any."""
    data: dict[str, dict[str, Any]]
    """A map from a name to [data of your own](own.md)."""
    models: Names
    """The models: from `list`, `FILE.py:NAME` or `hf:NAME`. A dataset gets those that suit it."""
    methods: Names
    """The methods: from `list`, or `FILE.py:CLASS`. With a model of your own, `as-is` joins."""
    seeds: Seeds | Literal["auto"]
    """A count, a list, or `auto` for [rounds](seeds.md). On resampled tables, seed i is split i."""
    budget: Annotated[str, BeforeValidator(checked_duration)] | None
    """[A limit on the command's time](seeds.md#a-time-budget), such as `90s`, `10m` or `2h`."""
    keep_models: Annotated[int, Field(ge=0)] | Literal["all"]
    """For how many seeds, from the first, each method's model is kept for `predict`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(listed)]]
    """A map from a key to values. Each key is varied alone, for the methods that read it."""
    per_dataset: dict[str, dict[str, Any]]
    """A map from a dataset to the settings, seeds, models, methods or sweep that differ for it."""
