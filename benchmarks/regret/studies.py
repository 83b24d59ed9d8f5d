"""Trains a task's contenders as studies, so that they resume as any study does."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.regret.results import Outcome
from benchmarks.regret.tasks import HELDOUT, SEARCH_STARTUP, SEARCH_TRIALS, Contender, Task
from study.commands.preparation import Prepared, prepare
from study.core.records import Inference
from study.scheduling.scheduler import Listener, Scheduler
from study.scheduling.workers import InProcess
from study.store.folder import StudyFolder
from study.store.runs import Run

_KEY_OF_RATE = {"fixed": "fixed.p", "late": "fixed.p", "search": "search.first"}


@dataclass
class Studies:
    """One task's study folders: one for each contender and kind of inference."""

    task: Task
    data_dir: Path
    folder: Path
    overrides: Sequence[str] = ()
    redo: bool = False

    def __post_init__(self) -> None:
        self._redone: set[Path] = set()

    def train(
        self, contender: Contender, inference: Inference, seeds: Sequence[int]
    ) -> list[Outcome]:
        """Train what is missing. The scaled test is a second run, which saves its sampling."""
        method = "none" if contender == ("fixed", 0) else contender.method
        out = self.folder / f"{contender}-{inference}"
        sampled: dict[int, Run] = {}
        scaled: dict[int, Run] = {}
        settings = self.settings(contender, inference, seeds)
        if inference == "mc":
            sampled = self._run(method, settings, out)
        if inference == "mean" or method != HELDOUT:
            scaled = self._run(f"{method}+scaled", [*settings, "test.samples=1"], out)
        folder = StudyFolder(out)
        with folder.locked():
            folder.drop_spare_checkpoints()
        return [_outcome(sampled.get(seed), scaled.get(seed)) for seed in seeds]

    def settings(
        self, contender: Contender, inference: Inference, seeds: Sequence[int]
    ) -> list[str]:
        """Return the overrides of a contender's study, but for its method."""
        settings = [*self.task.overrides, "sweep=null", "keep_models=0", f"inference={inference}"]
        settings.append(f"{_KEY_OF_RATE.get(contender.method, 'init_p')}={contender.p}")
        if contender.method == "search":
            settings += [f"search.trials={SEARCH_TRIALS}", f"search.startup={SEARCH_STARTUP}"]
            # A shared search is the first seed's, whichever part of the seeds is run.
            seeds = sorted({self.task.seeds[0], *seeds})
        if inference == "mc" and contender.method != HELDOUT:
            settings.append("validation.dropout_off=true")
        return [*settings, f"seeds={list(seeds)}", *self.overrides]

    def prepare(self, method: str, settings: Sequence[str], out: Path) -> Prepared:
        assert self.task.study is not None
        redo = [method] if self.redo and out not in self._redone else []
        self._redone.add(out)
        source = self.task.study(self.data_dir, self.folder)
        return prepare(source, [*settings, f"methods={method}"], out, self.data_dir, redo)

    def _run(self, method: str, settings: Sequence[str], out: Path) -> dict[int, Run]:
        """Run a study as far as its records. Its report would take longer than some trainings."""
        prepared = self.prepare(method, settings, out)
        folder = prepared.folder
        with folder.locked(), closing(InProcess()) as workers:
            folder.adopt(prepared.manifest)
            Scheduler(prepared.loads, folder).run(workers, Listener())
        runs = [run for run in folder.finished_runs() if run.arm.method == method]
        for record in (record for run in runs for record in run.records):
            if record.status == "failed":
                raise RuntimeError(f"A run in {out} crashed:\n{record.error}")
        return {run.seed: run for run in runs}


def _outcome(sampled: Run | None, scaled: Run | None) -> Outcome:
    """Combine the sampled and the scaled test of one training."""
    run = sampled or scaled
    assert run is not None
    fit, passes = run.chosen, run.cost["passes"]
    if run.status != "ok":
        return Outcome(run.seed, passes)
    # A check that did not sample has no second NLL, since its first is already with dropout off.
    off = [check.nll if check.nll_off is None else check.nll_off for check in fit.checks]
    nlls_off = [math.inf if nll is None else nll for nll in off]
    assert fit.kept is not None
    assert fit.best.nll is not None
    return Outcome(
        run.seed,
        passes,
        step=fit.best.step,
        rates=fit.best.rates,
        validation_nll=fit.best.nll,
        validation_nll_off=nlls_off[fit.kept],
        sampled_nll=sampled.scores["mc"].metrics["nll"] if sampled else math.inf,
        scaled_nll=scaled.scores["mean"].metrics["nll"] if scaled else math.inf,
        is_best_with_dropout_off=nlls_off[fit.kept] == min(nlls_off),
    )
