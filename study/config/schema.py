"""The top-level config keys. `sections.py` has the others, and conf/defaults.yaml the defaults.

The docstring of each field is its entry in docs/config.md.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from datamodules.core.sources import Section, listed
from study.config.durations import checked_duration
from study.config.sections import (
    Agent,
    Backbone,
    Convert,
    Ensemble,
    Fixed,
    Grid,
    Heldout,
    Images,
    Kl,
    Late,
    Model,
    Pretrained,
    Search,
    Test,
    Train,
    Validation,
)
from study.config.values import (
    Lowercase,
    Names,
    NonNegative,
    Positive,
    Rate,
    Seeds,
    Shifts,
)


class Settings(Section):
    """The config keys that determine one method's result on one dataset and seed."""

    init_p: Rate | Literal["random"]
    """Where learned and annealed rates start. `random` draws one per layer, from 0.01 to 0.7."""
    temperature: Positive
    """The temperature of the relaxed masks of `concrete`."""
    length_scale: NonNegative
    """The prior's length scale, which sets the weight penalty of every method."""
    kl_weight: NonNegative
    """The weight of the KL term in the loss. 1 is the paper's objective."""
    likelihood: Literal["auto", "student-t", "recentred-gaussian", "gaussian"]
    """A regression's noise. `auto` is `student-t`, or `recentred-gaussian` for skewed targets."""
    refit: bool
    """Whether to train again, at the chosen rates and steps, on training and validation rows."""
    metric: Lowercase
    """The metric that chooses checkpoints, ranks a search's trials and decides the verdicts."""
    inference: Literal["mc", "mean"]
    """Whether `metric` is measured with sampled masks (`mc`), or with dropout off (`mean`)."""
    tune: dict[str, Annotated[list[Any], BeforeValidator(listed)]]
    """A map from a key to a range's two ends or a list, which every network method searches."""
    shift: Shifts
    """Shifted test sets, from `gap` for tables and `noise`, `blur` and `contrast` for images."""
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
    """A whole study: its settings, and the datasets, models, methods and seeds to run."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    """The name of the default output folder. By default it is the study file's name."""
    experiment: Annotated[str, Field(min_length=1, max_length=500)] | None
    """The name of the MLflow experiment; null for `name`."""
    datasets: Names
    """Names from the command `list` or from `data`. If `data` has any, those are the default."""
    data: dict[str, dict[str, Any]]
    """A map from a name to [data of your own](own.md)."""
    models: Names
    """Names from `list`, `FILE.py:NAME` or `hf:NAME`. A dataset gets the models that suit it."""
    methods: Names
    """Names from `list`, or `FILE.py:CLASS`. With a model of your own, `as-is` is added."""
    seeds: Seeds | Literal["auto"]
    """A count, a list, or `auto` for [rounds](seeds.md). On resampled tables, seed i is split i."""
    budget: Annotated[str, BeforeValidator(checked_duration)] | None
    """[A limit on the command's time](seeds.md#a-time-budget), such as `90s`, `10m` or `2h`."""
    keep_models: Annotated[int, Field(ge=0)] | Literal["all"]
    """For how many seeds, from the first, each method's model is saved for `predict`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(listed)]]
    """A map from a key to values. Each key is varied alone, for the methods that read it."""
    per_dataset: dict[str, dict[str, Any]]
    """A map from a dataset to the settings, seeds, models, methods or sweep that differ for it."""
