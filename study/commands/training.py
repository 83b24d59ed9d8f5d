"""Trains a prepared study: round by round under `seeds=auto`, and in batches under a budget."""

import time
from collections.abc import Sequence

from datamodules.core.errors import Halted
from datamodules.core.names import counted
from study.commands.preparation import Prepared
from study.commands.progress_listener import ProgressListener
from study.commands.view_writer import ViewWriter
from study.config.durations import seconds_in
from study.console import output
from study.console.progress import showing_progress
from study.scheduling.cluster import Cluster
from study.scheduling.scheduler import Listener, Scheduler
from study.scheduling.time_budget import TimeBudget
from study.scheduling.time_estimator import Outlook, TimeEstimator, Timings
from study.scheduling.workers import Workers
from study.scheduling.workload import Workload, workloads
from study.store.runs import BASE, Arm, Run
from study.tracking.entries import run_entry
from study.tracking.mirror import Mirror


class Training:
    """The training of a prepared study, as far as its rounds of seeds and its budget go.

    Creating it writes nothing to the study folder. `run` does the work.

    Raises:
        InputError: If the budget is too small for one seed of every method.
    """

    def __init__(self, prepared: Prepared, workers: Workers) -> None:
        self._prepared, self._workers = prepared, workers
        self._folder, self._rounds, self._budget = prepared.folder, prepared.rounds, prepared.budget
        self._later_seconds = 0.0
        """The estimated time for this round's seeds that come after the present batch."""
        self._seconds_lacking: float | None = None
        """The time still needed for the first seed, if the budget ran out within it."""
        loads = self._budget.smallest_batch() if self._budget else prepared.loads
        timings = Timings()
        # This machine's speed says nothing of a cluster's, so there the first seed is the timing.
        if self._budget and any(load.work for load in loads) and not isinstance(workers, Cluster):
            timings = time_a_few_steps(loads, workers.size)
            seconds = TimeEstimator(loads, timings).predict(
                loads, workers.size, workers.gpu_workers
            )
            self._budget.refuse_if_too_small(seconds)
        # This leaves out the time to prepare the data, which is over before the first batch.
        self._estimator = TimeEstimator(loads, Timings(timings.seconds))

    def run(self, mirror: Mirror, views: ViewWriter) -> None:
        """Train, and pass every run on to the views as it finishes."""
        folder = self._folder

        def pass_on(run: Run) -> None:
            mirror.add(run_entry(run))
            views.add_search(run, folder.path)

        for run in (*folder.finished_runs(), *folder.finished_runs(gaps=True)):
            views.add_search(run, folder.path)
        with showing_progress(self._budget.limit if self._budget else None) as show_progress:

            def show(outlook: Outlook, arm: Arm) -> None:
                show_progress(self._within_budget(outlook), arm)

            listener = ProgressListener(self._estimator, self._workers, show, mirror, pass_on)
            try:
                if self._budget:
                    self._budget.backlog = lambda: mirror.seconds_behind
                    self._run_batches(self._budget, listener, views)
                else:
                    self._run_rounds(listener)
            finally:
                # No worker may hold memory or go on training while the views are written.
                self._workers.close()
        if self._rounds.is_over:  # Until then, an unfinished run may need any checkpoint.
            folder.drop_spare_checkpoints()

    def seconds_to_wait(self) -> float | None:
        """Return how long MLflow and optuna.db may still take, or None without a budget."""
        return self._budget.seconds_to_wait if self._budget else None

    def halt_without_comparison(self) -> None:
        """Raise Halted if the budget ran out before every method had finished a seed."""
        if self._budget and self._seconds_lacking is not None:
            message = (
                f"budget={self._budget.limit} ran out before every method had finished one seed, "
                "so the report lacks some."
            )
            if self._estimator.has_times:
                message += f" The rest needs budget={self._budget.advised(self._seconds_lacking)}."
            raise Halted(message)

    def _run_rounds(self, listener: Listener) -> None:
        Scheduler(self._prepared.loads, self._folder).run(self._workers, listener)
        self._rounds.advance()
        while not self._rounds.is_over:
            loads = workloads(self._rounds.arms(), self._folder)
            self._begin(loads)
            Scheduler(loads, self._folder).run(self._workers, listener)
            self._rounds.advance()
        # The loop skips a last round that the folder already held, but the plan must list it.
        self._folder.replan([planned.arm for planned in self._rounds.arms()])

    def _run_batches(self, budget: TimeBudget, listener: Listener, views: ViewWriter) -> None:
        rounds, workers, folder = self._rounds, self._workers, self._folder
        batch_finished = True
        while batch_finished and not rounds.is_over:
            batch = budget.next_batch(self._estimator, workers)
            if batch is None:
                break
            later_seeds = max(0, rounds.seeds_lacking - batch.seeds) + rounds.seeds_unplanned
            self._later_seconds = later_seeds * batch.seconds / batch.seeds
            self._begin(batch.loads)
            began = time.monotonic()
            batch_finished = Scheduler(batch.loads, folder).run(workers, listener, budget.is_spent)
            views.catch_up(folder.path, lambda: budget.seconds_to_train)
            budget.note_batch(time.monotonic() - began, self._predict(batch.loads))
            rounds.advance()

        # A seed that only some methods have finished leaves the plan. Its records stay.
        arms = [planned.arm for planned in rounds.arms(more=0)]
        folder.replan(arms, cut_short=not rounds.is_over)
        if not rounds.has_comparison:
            self._seconds_lacking = self._predict(budget.smallest_batch())
        elif not rounds.is_over:
            output.say(
                f"budget={budget.limit} leaves no time for another seed of every method. To go on "
                f"for as long again:\n  {output.command('run', folder.path)}"
            )

    def _begin(self, loads: Sequence[Workload]) -> None:
        """Make these arms the folder's plan, and say which of them are about to train."""
        self._folder.replan([load.planned.arm for load in loads])
        self._estimator.extend(loads)
        for line in _announcements(loads):
            output.say(line)

    def _predict(self, loads: Sequence[Workload]) -> float:
        return self._estimator.predict(loads, self._workers.size, self._workers.gpu_workers)

    def _within_budget(self, outlook: Outlook) -> Outlook:
        """Extend a batch's outlook to the whole round, or to as much as the budget allows.

        It is not known ahead how many seeds will fit, so progress is the used share of the budget.
        """
        if not self._budget:
            return outlook
        seconds = min(outlook.seconds + self._later_seconds, self._budget.seconds_to_train)
        share = min(1.0, self._budget.seconds_used / seconds_in(self._budget.limit))
        return outlook._replace(share=share, seconds=seconds)


def time_a_few_steps(loads: Sequence[Workload], workers: int) -> Timings:
    """Time each network of these arms in this process, behind a spinner."""
    with output.waiting("Timing a few steps"):
        from study.scheduling.timed_steps import time_plan  # It loads torch.

        return time_plan(loads, workers)


def _announcements(loads: Sequence[Workload]) -> list[str]:
    """Return a line for each dataset and model that gets further seeds."""
    by_problem: dict[str, list[Workload]] = {}
    for load in loads:
        arm = load.planned.arm
        if arm.condition == BASE and not arm.shift:
            by_problem.setdefault(f"{arm.dataset} {arm.model}", []).append(load)
    lines = []
    for name, of_problem in by_problem.items():
        arms = [load.planned.arm for load in of_problem if load.seeds]
        if not arms:
            continue
        methods = ", ".join(arm.method for arm in arms)
        if len(arms) == len(of_problem):
            methods = "every method"
        count = max(len(arm.runs) for arm in arms)
        lines.append(f"{name}: training up to {counted(count, 'seed')} of {methods}.")
    return lines
