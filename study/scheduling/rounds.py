"""Decides which of a plan's seeds are due: all, or under `seeds=auto` those of a round.

A problem is one dataset with one model. Under `seeds=auto`, its answers are looked at after each
round of seeds, and its methods get more seeds while an answer is undecided.
"""

from collections.abc import Callable, Sequence

from study.analysis.rounds import ROUNDS, plan_all_seeds
from study.analysis.selection import Selection
from study.planning.plan import PlannedArm
from study.scheduling.workload import is_complete
from study.store.folder import StudyFolder
from study.store.runs import BASE, Manifest

AUTO_SEEDS = range(ROUNDS[-1])
"""All the seeds that `seeds=auto` may use."""

ProblemName = tuple[str, str]
"""A dataset and a model."""


class Rounds:
    """The number of seeds that each arm is to have, which rises from round to round.

    Nothing is stored. This always starts at the first round, and passes through those that the
    folder has finished, so a study that was interrupted takes the same decisions again.

    Args:
        plan: The arms, each with all the seeds that it could get, or with the first of many.
        manifest: The study's manifest. Its `auto_seeds` names the datasets that go by rounds.
        folder: The study folder, whose finished runs decide on further rounds.
        most_seeds: The largest number of seeds that the config gives any arm.
        plan_up_to: Returns the same arms with up to this many seeds. It is called once all seeds of
            the present plan have run.
    """

    def __init__(
        self,
        plan: Sequence[PlannedArm],
        manifest: Manifest,
        folder: StudyFolder,
        most_seeds: int,
        plan_up_to: Callable[[int], Sequence[PlannedArm]],
    ) -> None:
        self._manifest, self._folder = manifest, folder
        self._most_seeds, self._plan_up_to = most_seeds, plan_up_to
        self.open = {_problem(each) for each in plan if each.arm.dataset in manifest.auto_seeds}
        """The problems that may get a further round."""
        self._counts = dict.fromkeys(plan, ROUNDS[0])
        """The number of seeds that are due for each arm."""
        self._judged = dict.fromkeys(plan, 0)
        """Each arm's seeds at the end of the last round, on which a decision rests."""
        self._adopt(plan)
        self.advance()

    @property
    def seeds_unplanned(self) -> int:
        """How many of the config's seeds lie beyond the present plan."""
        return self._most_seeds - self._seeds_planned

    @property
    def is_over(self) -> bool:
        """Whether every run that is due has ended. After `advance`, no round can then follow."""
        return all(map(self._has_ended, self._plan))

    @property
    def seeds_lacking(self) -> int:
        """The most seeds that any problem still lacks in its present round."""
        return max(self._seeds_due(name) - self._seeds_finished(name) for name in self._problems)

    @property
    def has_comparison(self) -> bool:
        """Whether all methods of every problem have finished at least one seed."""
        return all(map(self._seeds_finished, self._problems))

    def arms(self, more: int | None = None) -> list[PlannedArm]:
        """Return the arms with the seeds that are due.

        Args:
            more: If given, the round is cut short at this many seeds beyond those that all of a
                problem's methods have finished. An arm always keeps its first seed.
        """
        if more is None:
            return [self._with_count(planned, self._counts[planned]) for planned in self._plan]
        limits = {name: max(1, self._seeds_finished(name) + more) for name in self._problems}
        arms = []
        for planned in self._plan:
            count = min(self._counts[planned], limits[_problem(planned)])
            arms.append(self._with_count(planned, max(count, self._judged[planned])))
        return arms

    def longest_plan(self) -> list[PlannedArm]:
        """Return the arms as they would end if no further round decided anything."""
        return [
            planned if self.may_go_on(planned) else due
            for planned, due in zip(self._plan, self.arms(), strict=True)
        ]

    def advance(self) -> None:
        """Move each problem whose round has ended on to its next round, if it gets one."""
        while self.seeds_unplanned and self._has_used_all_planned_seeds():
            self._adopt(self._plan_up_to(2 * self._seeds_planned))
        while ended := self._open_problems_that_ended_a_round():
            manifest = self._manifest.with_arms([planned.arm for planned in self.arms()])
            plans = plan_all_seeds(Selection([self._folder.seen_through(manifest)]))
            for name in ended:
                before = self._seeds_due(name)
                self._judged |= {planned: self._counts[planned] for planned in self._problems[name]}
                for planned in filter(self.may_go_on, self._problems[name]):
                    self._counts[planned] = plans[name].seeds[planned.arm.method]
                if self._seeds_due(name) == before:
                    self.open.remove(name)

    def may_go_on(self, planned: PlannedArm) -> bool:
        """Return whether a later round may give this arm more seeds.

        No answer rests on a swept condition or a gap split, so those stay at the first round.
        """
        arm = planned.arm
        return _problem(planned) in self.open and arm.condition == BASE and not arm.shift

    def _has_used_all_planned_seeds(self) -> bool:
        return any(self._seeds_finished(name) == self._seeds_planned for name in self._problems)

    def _open_problems_that_ended_a_round(self) -> list[ProblemName]:
        return [name for name in self.open if all(map(self._has_ended, self._problems[name]))]

    def _adopt(self, plan: Sequence[PlannedArm]) -> None:
        """Go on with this plan, which has the same arms as any before it, in the same order."""
        self._plan = plan
        self._problems: dict[ProblemName, list[PlannedArm]] = {}
        for planned in plan:
            self._problems.setdefault(_problem(planned), []).append(planned)
        # A gap arm may have fewer seeds than the others, so the first arm gives their order.
        self._seeds = {name: list(arms[0].arm.runs) for name, arms in self._problems.items()}
        self._seeds_planned = max(map(len, self._seeds.values()), default=0)
        self._judged = dict(zip(plan, self._judged.values(), strict=True))
        self._counts = dict(zip(plan, self._counts.values(), strict=True))
        for planned in plan:
            if planned.arm.dataset not in self._manifest.auto_seeds:
                self._counts[planned] = len(self._seeds[_problem(planned)])

    def _with_count(self, planned: PlannedArm, count: int) -> PlannedArm:
        return planned.with_seeds(self._seeds[_problem(planned)][:count])

    def _has_ended(self, planned: PlannedArm) -> bool:
        """Return whether all of the arm's runs that are due have ended.

        A run that crashed has ended only if it did so during this command. An older crash is tried
        again.
        """
        due = self._with_count(planned, self._counts[planned])
        return all(
            key in self._folder.new_runs or is_complete(due, seed, self._folder)
            for seed, key in due.arm.runs.items()
        )

    def _seeds_due(self, name: ProblemName) -> int:
        return max(self._counts[planned] for planned in self._problems[name])

    def _seeds_finished(self, name: ProblemName) -> int:
        """Return for how many seeds, from the first, every run that is due has a result."""
        for index, seed in enumerate(self._seeds[name][: self._seeds_due(name)]):
            for planned in self._problems[name]:
                is_due = index < self._counts[planned] and seed in planned.arm.runs
                if is_due and not self._folder.run(planned.arm, seed):
                    return index
        return self._seeds_due(name)


def _problem(planned: PlannedArm) -> ProblemName:
    return planned.arm.dataset, planned.arm.model
