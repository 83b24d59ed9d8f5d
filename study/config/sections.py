"""The sections of a config, such as `model` and `train`, with each key's meaning and range.

The docstring of each field is its entry in docs/config.md.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from datamodules.core.sources import Name, Section, listed
from study.config.values import (
    Count,
    Factor,
    NonNegative,
    Positive,
    Rate,
    RateList,
    Share,
    Side,
)


class Model(Section):
    """The keys that shape the built-in networks."""

    hidden: Literal["auto"] | Annotated[list[Count], BeforeValidator(listed)]
    """The widths of the MLP's hidden layers. `auto` follows the number of training rows."""
    frequencies: Annotated[int, Field(ge=0)] | Literal["auto"]
    """The learned frequencies that embed each numeric column for the MLP; 0 for no embedding."""
    input_clip: Positive | None
    """Soft-clips a table's numbers at this many standard deviations; null for no clipping."""
    activation: Literal["relu", "silu"]
    """The MLP's activation function."""
    noise: Literal["heteroscedastic", "constant"]
    """Whether a regression's noise depends on the input or is one learned value."""
    grid_floor: bool
    """Whether the noise's scale is at least half a step, for targets that lie on a grid."""
    width: Count
    """The width of the GPT, the CNN's last stage and SegNet's first.

    It also scales `densenet-dilated` and `pretrained-head`.
    """
    depth: Count
    """The number of the GPT's blocks."""
    heads: Count
    """The number of the GPT's attention heads, which must divide `model.width`."""
    context: Count
    """The number of characters in a window of `shakespeare`."""
    masks: Literal["channel", "element"]
    """Whether a convolution's dropout drops whole channels or single elements."""
    dropped: Literal["outputs", "inputs"]
    """Where an FC-DenseNet's convolutions have dropout. `outputs` is as published."""
    statistics: Literal["running", "batch"]
    """The statistics that a segmenter's BatchNorm evaluates with. `batch` is the frame's own."""
    detail: Annotated[int, Field(ge=0)]
    """The channels of the pretrained head's branch for thin objects; 0 for one small convolution.
    """


class Kl(Section):
    """The keys for the entropy in the KL term of the paper's objective."""

    count: Literal["channels", "elements"]
    """The units that the entropy term of `concrete` counts. The authors' code has `elements`."""
    entropy_weight: Literal["auto"] | Positive
    """A factor on the entropy term of `concrete` alone. `auto` is 100 for segmentation, else 1."""


class Convert(Section):
    """The keys that say where a user's or a pretrained network gets its rates."""

    include: Annotated[list[Name], BeforeValidator(listed)]
    """Name patterns for the layers of your own network that get dropout; empty for all."""
    exclude: Annotated[list[Name], BeforeValidator(listed)]
    """Name patterns for the layers of your own network that stay as they are."""
    where: Literal["auto", "all", "dropout", "in-place"]
    """Where dropout goes, as in [`convert`](python.md#convert). `auto` suits the model."""
    tie: Literal["auto"] | bool | Annotated[list[Name], BeforeValidator(listed)]
    """Name patterns for layers that share a rate. `auto` ties the blocks of `hf:NAME`, `gpt`."""
    leftovers: Literal["learned", "removed"]
    """Whether dropout that no new layer replaces, such as an LSTM's, is learned or removed."""


class Pretrained(Section):
    """The keys for fine-tuning a Hugging Face model."""

    lr_share: NonNegative
    """The share of `train.lr` that the pretrained weights of `hf:NAME` get; 0 freezes them."""
    tokens: Annotated[int, Field(ge=4)] | None
    """The number of tokens that texts are cut to; null reads them whole, in windows if needed."""


class Images(Section):
    """The keys for the size and the augmentation of images."""

    size: Annotated[list[Side], Field(min_length=2, max_length=2)] | None
    """The width and height at which images are trained on and scored; null for their own."""
    crop: Side | None
    """The side of the random square crops to train on; null for whole images."""
    full_frames: Annotated[float, Field(ge=0, le=1)]
    """The share of the steps, at the end, that train on whole images and not on crops."""
    flip: bool | Literal["auto"]
    """Whether half of the training images are mirrored. `auto` mirrors only shipped datasets."""
    zoom: Factor
    """The largest factor by which training crops are enlarged or shrunk at random."""
    brightness: Factor
    """The largest factor by which training images are made brighter or darker at random."""


class Backbone(Section):
    """The keys for the frozen backbone of the model `pretrained-head`."""

    source: str
    """The frozen vision transformer: its name on huggingface.co, or a local folder."""
    cell: Annotated[int, Field(ge=2)]
    """The side, in the frame's pixels, that one token stands for. Smaller is finer and slower."""
    blocks: Annotated[list[int], Field(min_length=1), BeforeValidator(listed)]
    """The backbone's blocks whose outputs the head reads; -1 is the last."""


class Train(Section):
    """The keys for the optimiser, its schedule and the hardware."""

    steps: Count | Literal["auto"]
    """The number of optimiser steps per training. `auto` follows the number of training rows."""
    batch_size: Count | Literal["auto"]
    """The number of rows per step. `auto` follows the number of training rows."""
    rows: Annotated[int, Field(ge=2)] | None
    """How many rows (drawn by the seed) or first characters to train on; null for all."""
    optimiser: Literal["adam", "rmsprop", "muon"]
    """The weights' optimiser. `muon` steps only convolutions; all else, and rates, use Adam."""
    lr: Positive | Literal["auto"]
    """The peak learning rate for the weights. `auto` chooses one per seed, for all methods."""
    rate_lr: Positive
    """The peak learning rate for the rates' logits. The held-out rule takes four times this."""
    schedule: Literal["cosine", "constant", "exponential"]
    """How the learning rates of the weights and of the rates change after the warm-up."""
    decay: Annotated[float, Field(gt=0, le=1)]
    """The factor by which the schedule `exponential` lowers the learning rates."""
    decay_steps: Count
    """The number of steps between two decays of the schedule `exponential`."""
    warmup: Share
    """The share of the steps over which the learning rates rise from 0."""
    clip: Positive | None
    """The largest norm of a network's weight gradient; null for no clipping."""
    beta: Annotated[float, Field(ge=0, le=1)]
    """The beta of the beta-NLL, which weights rows by their variance to this power; 0 for none."""
    balance: Annotated[float, Field(gt=1)] | None
    """Weights a class's pixels by 1 / ln(this + their share) in training; null for no weights."""
    stack: Count
    """The most MLPs that train side by side as one stack. 1 gives stand-alone times."""
    compiled: bool
    """Whether an MLP's steps run in C where there is a compiler. Only the rounding differs."""
    precision: Literal["float32", "mixed"]
    """`mixed` runs networks for images and text in bfloat16, where the hardware gets it right."""
    save_minutes: NonNegative
    """The minutes between saves of the state that an interrupted training resumes from."""
    device: Literal["auto", "cpu", "cuda"]
    """Where to train. `auto` takes a CUDA GPU if torch can use one, except for small MLPs."""


class Validation(Section):
    """The keys for the validations during a training."""

    checks: Count
    """The number of evenly spaced validations per training. The best one's weights are saved."""
    tolerance: Share | Literal["auto"]
    """Saves the latest validation whose loss is within this share of the best; 0 for the best."""
    samples: Count | Literal["auto"]
    """The number of Monte Carlo (MC) samples of the dropout masks per validation."""
    rows: Count | Literal["auto"]
    """The most rows or images that a validation reads."""
    calibration: Annotated[int, Field(ge=0)] | Literal["auto"]
    """The validation rows set aside for `+conformal`: half at most, about a quarter by `auto`."""
    dropout_off: bool
    """Whether validations that sample also record the NLL with dropout off, which decides nothing.
    """


class Test(Section):
    """The keys for scoring on the test set."""

    samples: Count | Literal["auto"]
    """The number of MC samples for the test metrics."""


class Fixed(Section):
    """The keys of the method `fixed`."""

    p: Share
    """The dropout rate of `fixed` and `late`, and the one that a method of your own is given."""


class Late(Section):
    """The keys of the method `late`."""

    start: Rate
    """The share of the steps that `late` trains without dropout."""


class Grid(Section):
    """The keys of the method `grid`."""

    rates: RateList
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
    """The keys of Optuna's searches."""

    trials: Count
    """The number of trials per search, and per method under `tune`."""
    prune: bool
    """Whether to stop a trial whose best validation is worse than the finished trials' median."""
    warmup: Share
    """The share of the steps that a trial always gets before it may be pruned."""
    startup: Count
    """The number of first trials that are drawn at random, and never pruned."""
    low: Share
    """The lowest rate of the log-uniform range. If it is 0, the second trial has no dropout."""
    high: Rate
    """The highest rate of the range."""
    first: Rate
    """The rate that is tried first; moved to the nearer bound if it lies outside the range."""
    shared: bool
    """Whether only the first seed searches, and the others train at its winner. Fixed splits only.
    """


class Heldout(Bounded):
    """The keys of the held-out rule, which learns the rates on validation batches."""

    every: Count
    """The number of weight steps for each step of the rates."""
    rows: Count | Literal["auto"]
    """The number of validation rows or images per step of the rates."""
    samples: Annotated[int, Field(ge=2)] | Literal["auto"]
    """The number of noisy samples that make one prediction in a step of the rates."""
    low: Share
    """The lower bound on the learned rates."""
    high: Rate
    """The upper bound on the learned rates. A network that has lost its input cannot recover."""
    prior_weight: NonNegative
    """How strongly the rates are pulled towards 0.2, or towards a pretrained model's own."""
    shrinkage: NonNegative
    """How strongly the rates are pulled towards one shared rate."""
    retrain: bool | Literal["auto"]
    """Whether to train again at the shared rate, and keep the better of the two networks."""


class Ensemble(Section):
    """The keys of the method `ensemble`."""

    size: Annotated[int, Field(ge=2)]
    """The number of networks per ensemble."""


class Agent(Section):
    """The keys of the model-based agent, for control tasks."""

    episodes: Count
    """The number of planned episodes of a control task, after one random episode."""
    transitions: Annotated[int, Field(ge=5)] | None
    """How many evenly spaced transitions of each episode the agent learns from; null for all."""
    horizon: Count
    """The number of steps that the agent looks ahead."""
    candidates: Annotated[int, Field(ge=2)]
    """The number of action sequences that the agent compares in each round of planning."""
    particles: Count
    """The number of MC samples of the dynamics for each action sequence."""
    probes: Literal[0] | Annotated[int, Field(ge=10, le=4000)]
    """The number of fixed, unseen transitions that score each episode's model; 0 for none."""
