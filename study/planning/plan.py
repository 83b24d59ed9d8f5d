"""Makes the plan: every arm of a study, checked and ready to run.

An arm is one method under one condition, on one dataset and model, with a run for each seed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datamodules.catalog import DATASETS, load_user_data
from datamodules.core.dataset import Dataset
from datamodules.core.errors import InputError
from datamodules.core.pretrained import Pretrained
from datamodules.core.user_code import Code, is_code, is_pretrained, short_name
from datamodules.images.image_set import ImageSet
from study.config.budget import with_budget
from study.config.schema import Settings, Study
from study.config.user_files import source
from study.core.specs import FitSpec, NetworkSpec, Setup, UserCode
from study.engines import engine_for
from study.identity import Identity, keys_of_run
from study.methods import method_for, split_name, split_search
from study.methods.base import Method, Role
from study.methods.own import Declaration, declaration_of
from study.planning.checks import MIN_CALIBRATION_ROWS, check_calibration, check_network
from study.planning.conditions import Variant
from study.planning.likelihoods import Likelihoods, SeedSettings
from study.posthoc import STEPS
from study.store.runs import Arm

KeysInFolder = Callable[[Identity, str, Settings], Identity]
"""Adapts an arm's identity to a folder, which may store its work under an earlier format's keys.

Its arguments are the identity, the dataset's name and the arm's settings.
"""


@dataclass(frozen=True, eq=False)
class PlannedArm:
    """An arm together with all that is needed to run it."""

    arm: Arm
    identity: Identity
    """Everything that its results depend on, which gives the keys of its fits and evaluations."""
    kept_seeds: frozenset[int]
    """The seeds whose models are saved."""

    @property
    def setup(self) -> Setup:
        """The arm's dataset and network."""
        return self.identity.setup

    @property
    def method(self) -> Method:
        return self.identity.method

    def with_seeds(self, seeds: Sequence[int]) -> "PlannedArm":
        """Return this arm with only those of its runs that have one of these seeds."""
        runs = {seed: self.arm.runs[seed] for seed in seeds if seed in self.arm.runs}
        return replace(self, arm=self.arm.model_copy(update={"runs": runs}))

    def stack_size(self, spec: FitSpec | None = None) -> int:
        """Return how many fits like `spec`, or like the method's usual one, can train together."""
        network = self.setup.network.with_settings(spec.settings if spec else {})
        engine = engine_for(network, spec.rule if spec else self.method.rule)
        if engine != "stack" or not self.setup.dataset.stackable or (spec and spec.tuning):
            return 1
        return network.settings.train.stack

    @property
    def keeps_rows(self) -> bool:
        """Whether its prediction for each test example is stored."""
        return not self.arm.shift and self.setup.network.info.task != "control"


def load_datasets(study: Study, data_dir: Path) -> dict[str, Dataset]:
    """Read every dataset, so that a bad one stops the study before any training."""
    return {
        name: load_user_data(source(name, study.data[name]))
        if name in study.data
        else DATASETS[name].load(data_dir)
        for name in study.datasets
    }


def plan(
    variants: Sequence[Variant],
    datasets: Mapping[str, Dataset],
    planner: "Planner",
    keys_in_folder: KeysInFolder,
) -> list[PlannedArm]:
    """Check each variant, and return the arms that they become."""
    planned = []
    for variant in variants:
        identity = planner.identity(variant, datasets[variant.dataset])
        if identity is None:
            continue
        identity = keys_in_folder(identity, variant.dataset, variant.settings)
        arm = Arm(
            dataset=variant.dataset,
            model=short_name(variant.model),
            method=short_name(variant.method),
            condition=variant.condition,
            settings=identity.settings | identity.versions,
            runs={seed: identity.run_key(seed) for seed in identity.seeds},
            shift="gap" if variant.gap else None,
            declared_role=planner.declared_role(variant.method),
        )
        planned.append(PlannedArm(arm, identity, frozenset(variant.kept_seeds)))
    return planned


class Planner:
    """The maker of arms' identities. It reads and tries each user's file only once for all arms.

    Args:
        variants: All variants that it will be asked about.
        redone: How often `--redo` has named each method.
    """

    def __init__(self, variants: Sequence[Variant], redone: Mapping[str, int]) -> None:
        methods = {split_search(each.method)[0] for each in variants}
        names = methods | {each.model for each in variants}
        self._code = {name: Code.read(name) for name in names if is_code(name)}
        self._pretrained = {name: Pretrained.read(name) for name in names if is_pretrained(name)}
        self._declared = {name: _declared(self._code[name]) for name in methods if is_code(name)}
        self._redone = redone
        self._likelihoods = Likelihoods()
        self._tried: dict[tuple[object, ...], tuple[UserCode, bool]] = {}
        """By dataset and code, the result of `_try_code`."""
        self._corrected: dict[tuple[object, ...], tuple[str, ...]] = {}
        """By dataset, code and conversion settings, the result of `corrections_for`."""

    def declared_role(self, method: str) -> Role | None:
        """Return the role that a user's own method declares, unless a search chooses its rate."""
        name, search = split_search(method)
        return self._declared[name].role if name in self._declared and not search else None

    def identity(self, variant: Variant, dataset: Dataset) -> Identity | None:
        """Check a variant, resolve its `auto` settings, and return all that its results depend on.

        Returns:
            The identity, or None for a gap split that has too few rows left to calibrate on.

        Raises:
            InputError: If the variant cannot be trained.
        """
        seeds = variant.seeds
        settings = with_budget(
            variant.settings, dataset.info, variant.model, dataset.may_be_mirrored
        )
        if variant.gap:  # It keeps the whole table's training budget, so only the split differs.
            dataset, seeds = dataset.with_gap_splits(seeds)
        info = dataset.info
        seed_settings: SeedSettings = {}
        if info.task == "regression":
            settings, seed_settings = self._likelihoods.of_arm(variant, settings, dataset, seeds)
        used_keys = keys_of_run(info.task, short_name(variant.model), variant.method, settings)
        tune = {key: space for key, space in settings.tune.items() if key in used_keys}
        network = self._network(variant, dataset, settings.model_copy(update={"tune": tune}))

        check_network(variant, network)
        dataset.check(network.loading())
        base, step = split_name(variant.method)
        if step and STEPS[step].calibrates:
            calibration_rows = min(network.loading().calibration_rows, info.validation_rows // 2)
            if variant.gap and calibration_rows < MIN_CALIBRATION_ROWS:
                return None
            check_calibration(variant, calibration_rows)
        if "search.shared" in used_keys and settings.search.shared and not info.fixed_split:
            raise InputError(
                f"search.shared needs a fixed split, but {variant.dataset} is split anew for each "
                "seed, so a shared rate would have seen test rows. Set search.shared=false."
            )

        code, takes_input_shape = network.code, False
        if (code.model or code.method or code.rule) and not network.estimator:
            kind = variant.dataset, code.model, code.method, code.rule, code.method_is_searched
            if kind not in self._tried:
                self._tried[kind] = _try_code(Setup(dataset, network))
            observed, takes_input_shape = self._tried[kind]
            code = replace(observed, as_is=code.as_is, pretrained=code.pretrained)
        setup = Setup(dataset, replace(network, code=code))
        redone = self._redone.get(short_name(base), 0)
        corrections = self._corrections(variant, setup)
        return Identity(
            setup, variant.method, seeds, seed_settings, redone, takes_input_shape, corrections
        )

    def _corrections(self, variant: Variant, setup: Setup) -> tuple[str, ...]:
        network, code = setup.network, setup.network.code
        if not code.model or network.estimator:
            return ()
        from study.planning.corrections import HELDOUT_HOOKS, corrections_for  # It loads torch.

        kind = variant.dataset, code.model, code.method, code.as_is, repr(network.settings.convert)
        if kind not in self._corrected:
            self._corrected[kind] = corrections_for(setup)
        is_heldout = method_for(variant.method).rule == "heldout"
        return tuple(name for name in self._corrected[kind] if is_heldout or name != HELDOUT_HOOKS)

    def _network(self, variant: Variant, dataset: Dataset, settings: Settings) -> NetworkSpec:
        method, pretrained = method_for(variant.method), self._pretrained.get(variant.model)
        if pretrained and pretrained.processor and not isinstance(dataset, ImageSet):
            pretrained = replace(pretrained, inputs_are_ready=True)
        code = UserCode(self._code.get(variant.model), as_is=method.as_is, pretrained=pretrained)
        name, search = split_search(variant.method)
        declared = self._declared.get(name)
        if declared and declared.is_rule:
            code = replace(code, rule=self._code[name], rule_is_scheduled=declared.is_scheduled)
        elif declared:
            code = replace(code, method=self._code[name], method_is_searched=bool(search))
        validates = method.tables_only and not dataset.has_independent_rows
        model = short_name(variant.model)
        network = NetworkSpec(dataset.info, model, settings, code, method.estimator, validates)
        if network.backbone:  # So that every job, and the saved model, can tell if it has changed.
            return replace(network, code=replace(code, backbone=network.backbone.version))
        return network


def _declared(code: Code) -> Declaration:
    from study.models.randomness import all_seeded  # It loads torch, as the user's file will.

    with all_seeded(0):  # What a file draws on import must be the same in every process.
        return declaration_of(code)


def _try_code(setup: Setup) -> tuple[UserCode, bool]:
    """Return a user's code with its dependencies, and whether it asks for the input's shape."""
    # These load torch, which a plan without a user's code does not need.
    from study.models.user_code import asks_for_input_shape
    from study.planning.inspection import with_dependencies

    code, model = with_dependencies(setup), setup.network.code.model
    return code, bool(model and asks_for_input_shape(model))
