"""Finds what a plan still has to do, by stepping through its runs without training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from study.core.records import Check, Evaluation, Fit, Record
from study.core.requests import EvaluationRequest, Request
from study.planning.plan import PlannedArm
from study.scheduling.runs import PendingRun
from study.store.folder import StudyFolder


class Kind(NamedTuple):
    """A kind of work. The more leading fields two kinds share, the more alike their cost is."""

    task: str
    """What is done: `network` for a training, an estimator's name, `test` or `shifted test`."""
    dataset: str
    model: str
    samples: bool
    """Whether the network has dropout, so that a test samples many masks."""
    method: str
    condition: str


def kind_of(planned: PlannedArm, request: Request) -> Kind:
    """Return the kind of work that this request of an arm is."""
    arm, estimator = planned.arm, planned.setup.network.estimator
    if isinstance(request, EvaluationRequest):
        task, fits = "shifted test" if request.shift else "test", request.fits
    else:
        task, fits = estimator.name if estimator else "network", (request,)
    samples = any(fit.spec.rule != "off" for fit in fits)
    return Kind(task, arm.dataset, arm.model, samples, arm.method, arm.condition)


@dataclass
class Workload:
    """The work that one arm still needs.

    A fit that several arms share counts as `reused` or `to_train` only for the first that needs it.
    """

    planned: PlannedArm
    seeds: list[int] = field(default_factory=list)
    """The seeds whose runs are not finished."""
    needed: int = 0
    """The number of fits that its runs need, shared or not."""
    reused: int = 0
    """The number of its fits that the folder has already."""
    to_train: int = 0
    """The number of its fits that have yet to be trained."""
    work: dict[str, Kind] = field(default_factory=dict)
    """By key, the fits and evaluations that it waits for, shared or not."""
    rules: set[str] = field(default_factory=set)
    """The rate rules of the fits in `work`."""

    @property
    def steps(self) -> int:
        """The most steps that are left to train. Pruning and refits stop earlier."""
        return self.to_train * int(self.planned.arm.settings.get("train.steps", 0))


def workloads(plan: Sequence[PlannedArm], folder: StudyFolder) -> list[Workload]:
    """Return what each arm of the plan still needs, given the records that the folder has."""
    loads = [Workload(planned) for planned in plan]
    owners: dict[str, Workload] = {}
    missing: dict[str, Workload] = {}
    for load in loads:
        for seed, key in load.planned.arm.runs.items():
            if is_complete(load.planned, seed, folder):
                fits = folder.runs[key].fits
            else:
                load.seeds.append(seed)
                fits = _walk(load, PendingRun(load.planned, seed, folder, missing), missing)
            load.needed += len(fits)
            owners |= {fit: load for fit in fits if fit not in owners}
    for key, load in (owners | missing).items():
        if key in missing:
            load.to_train += 1
        else:
            load.reused += 1
    return loads


def is_complete(planned: PlannedArm, seed: int, folder: StudyFolder) -> bool:
    """Return whether the folder holds this run, with nothing to try again or to add."""
    run = folder.run(planned.arm, seed)
    if not run or run.crashed or folder.is_outdated(run.evaluation, planned.keeps_rows):
        return False
    if any(fit.diverged_in_bfloat16 for fit in run.fits):
        return False
    return not any(folder.is_outdated(each, with_rows=False) for each in run.shifted.values())


def _walk(load: Workload, run: PendingRun, missing: dict[str, Workload]) -> list[str]:
    """Step through a run with stand-in records, note its missing work, and return its fits."""

    def answer(request: Request) -> Record:
        if found := run.folder.cached_record(request):
            return found
        load.work[request.key] = kind_of(load.planned, request)
        if isinstance(request, EvaluationRequest):
            return Evaluation()
        load.rules.add(request.spec.rule)
        missing.setdefault(request.key, load)
        # It stands in for a fit that went well, with a rate that no other has.
        check = Check(step=1, nll=0.0, rates=[int(request.key[:12], 16) / 16**12])
        return Fit(key=request.key, start_rates=check.rates, checks=[check], kept=0)

    while not run.record:
        run.receive([answer(request) for request in run.requests])
    return run.record.fits
