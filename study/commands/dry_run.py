"""What `run --dry-run` does: print a study's plan, and estimate how long it would take."""

from contextlib import closing

from study.commands.hardware import open_workers
from study.commands.preparation import Prepared
from study.commands.training import time_a_few_steps
from study.config.durations import as_duration
from study.console import output
from study.console.plan import show_forecast, show_plan
from study.scheduling.time_estimator import TimeEstimator
from study.scheduling.workload import workloads


def preview(prepared: Prepared, workers: int | None = None) -> None:
    """Print the plan and its estimated time. Nothing is written to the study folder.

    Args:
        workers: The number of local workers to estimate for, or None for the default.

    Raises:
        InputError: If the study's budget is too small for one seed of every method.
    """
    show_plan(prepared.loads)
    if not prepared.unfinished:
        return
    # A worker's process starts only with its first job, so this merely counts them.
    with closing(open_workers(prepared, workers)) as opened:
        count, gpu_workers = opened.size, opened.gpu_workers

    estimator = TimeEstimator(prepared.loads, time_a_few_steps(prepared.loads, count))
    seconds = estimator.predict(prepared.loads, count, gpu_workers)
    show_forecast(seconds, count)
    if prepared.rounds.open:
        all_rounds = workloads(prepared.rounds.longest_plan(), prepared.folder)
        most_seconds = estimator.predict(all_rounds, count, gpu_workers)
        if most_seconds > seconds:
            output.say(
                "That is for the round above. If every method goes on to the last round of "
                f"seeds=auto, it is about {as_duration(most_seconds)} in all."
            )
    if budget := prepared.budget:
        budget.refuse_if_too_small(estimator.predict(budget.smallest_batch(), count, gpu_workers))
        output.say(f"The study ends within budget={budget.limit}, if need be with fewer seeds.")
