"""What a plan still has to train, found by walking its procedures without training."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from study.core.records import Check, Fit, Outcome, Reliability, Scores
from study.core.specs import Training
from study.execution.plan import PlannedArm
from study.store.folder import StudyFolder


@dataclass
class Workload:
    """One arm's trainings. One that several arms share counts for the first of them."""

    planned: PlannedArm
    seeds: list[int] = field(default_factory=list)
    """Those whose runs are not finished."""
    needed: int = 0
    """All of them, shared or not."""
    reused: int = 0
    to_train: int = 0

    @property
    def steps(self) -> int:
        """An upper bound, since pruning and refits stop early."""
        return self.to_train * int(self.planned.setup.settings.train.steps)


def usable(folder: StudyFolder) -> dict[str, Outcome]:
    """A crash may have been the machine's fault, so each new run tries those trainings again."""
    return {key: found for key, found in folder.outcomes.items() if found.status != "failed"}


def workloads(plan: Sequence[PlannedArm], folder: StudyFolder) -> list[Workload]:
    known = usable(folder)
    counted: set[str] = set()
    loads = [Workload(planned) for planned in plan]
    for load in loads:
        arm = load.planned.arm
        for seed, run_key in arm.runs.items():
            if (run := folder.run(arm, seed)) and not run.crashed:
                needs = [(key, len(known[key].fits)) for key in folder.runs[run_key].trainings]
            else:
                load.seeds.append(seed)
                needs = list(_walk(load.planned, seed, known))
            for key, networks in needs:
                load.needed += networks
                if key not in counted:
                    counted.add(key)
                    load.reused += networks * (key in known)
                    load.to_train += networks * (key not in known)
    return loads


def _walk(planned: PlannedArm, seed: int, known: dict[str, Outcome]) -> Iterator[tuple[str, int]]:
    procedure = planned.procedure(seed)
    with suppress(StopIteration):
        training = next(procedure)
        while True:
            key = planned.key(training)
            yield key, training.networks
            training = procedure.send(known.get(key) or _supposed(training))


def _supposed(training: Training) -> Outcome:
    """Stands in for a training that went well. It is only counted, never recorded."""
    checks = [Check(step=1, nll=0.0, rates=[0.1])]
    fit = Fit(status="ok", start_rates=[0.1], checks=checks, kept=0, seconds=0, stack=1)
    curve = Reliability(expected=[], observed=[], counts=[])
    return Outcome(
        status="ok",
        layers=[],
        fits=[fit] * training.networks,
        scores={"mc": Scores(metrics={}, reliability=curve, retention=[])},
        started=0,
        ended=0,
        device="",
    )
