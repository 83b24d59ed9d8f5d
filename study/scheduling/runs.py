"""Steps through one run: its method's fits, any refit, and then the evaluations."""

import math
from collections.abc import Callable, Container, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from study.core.records import Fit
from study.core.requests import EvaluationRequest, FitRequest, Request
from study.core.rules import RULES
from study.core.specs import FitSpec, Given, PredictorSpec
from study.methods.learning_rate import choose_learning_rate
from study.methods.search import tuned
from study.planning.plan import PlannedArm
from study.store.folder import StudyFolder
from study.store.runs import BASE, RunRecord
from study.store.versions import versions

_ANSWER = -1
"""Stands in place of a trial's number, for the evaluation of the method's own answer."""

Wanted = dict[int | str, EvaluationRequest]
"""The evaluations to make, by a trial's number or by a shift's name."""

T = TypeVar("T")
Steps = Generator[Sequence[Request], Sequence[Any], T]
"""Yields requests, and is sent their records once all of them are there."""


class PendingRun:
    """The unfinished run of one arm on one seed.

    `requests` is the work that it waits for, and `receive` takes the records of that work. Once
    there are no more requests, `record` is its result.

    A plan that walks a run without training names the fits that it would train in `planned_fits`.
    They count as having weights, so that their evaluations are asked for too.
    """

    def __init__(
        self, planned: PlannedArm, seed: int, folder: StudyFolder, planned_fits: Container[str] = ()
    ) -> None:
        self.planned, self.seed, self.folder = planned, seed, folder
        self._planned_fits = planned_fits
        self.record: RunRecord | None = None
        self._asked: dict[str, FitRequest] = {}
        self._fits: dict[str, Fit] = {}
        self._learning_rates: dict[int, float] = {}
        self._shared: list[str] = []
        self._steps = self._run()
        self.requests: Sequence[Request] = next(self._steps)

    @property
    def in_c(self) -> bool:
        """Whether all its fits so far ran in C, where weights do not depend on their stack."""
        return {fit.engine for fit in self._fits.values()} == {"stack-c"}

    def receive(self, records: Sequence[Any]) -> None:
        """Take the records of the present `requests`, and move on to the next ones."""
        try:
            self.requests = self._steps.send(records)
        except StopIteration as end:
            self.requests, self.record = (), end.value

    def _run(self) -> Steps[RunRecord]:
        planned = self.planned
        answer = yield from self._method()
        chosen = final = answer.fits
        self._check(chosen)
        if planned.arm.settings.get("refit") and _all_ok(chosen):
            final = yield from self._fit([self._refit(fit) for fit in chosen])

        # Each trial that beat all before it is tested too, for the break-even curve.
        wanted: Wanted = {}
        best, kept = math.inf, self.seed in planned.kept_seeds
        for number, trial in enumerate(() if planned.arm.shift else answer.trials):
            if trial.status == "ok" and (loss := trial.validation_loss or 0.0) < best:
                best, wanted[number] = loss, self._evaluation([trial])
        if _all_ok(final):
            request = self._evaluation(final, planned.identity.step or answer.step, chosen)
            keep = kept and planned.arm.condition == BASE and planned.keeps_rows
            keep = keep and not self.folder.weights.model(request.key)  # None is written twice.
            wanted[_ANSWER] = replace(request, keep_model=keep, keep_rows=planned.keeps_rows)
            for shift in planned.setup.network.settings.shift:
                key = planned.identity.shifted_key(request.key, shift)
                wanted[shift] = replace(request, key=key, shift=shift)
        wanted = yield from self._with_weights(wanted)
        # Where the answer is a trial, the later request stands for both.
        evaluations = yield list({request.key: request for request in wanted.values()}.values())

        keys = {number: request.key for number, request in wanted.items()}
        needed = [fit.key for request in wanted.values() for fit in request.needs]
        return RunRecord(
            fits=list(self._fits),
            trials=[trial.key for trial in answer.trials],
            chosen=[fit.key for fit in chosen],
            final=[fit.key for fit in final],
            evaluation=keys.pop(_ANSWER, None),
            trial_evaluations={n: key for n, key in keys.items() if isinstance(n, int)},
            shifted={name: key for name, key in keys.items() if isinstance(name, str)},
            shared=self._shared,
            checkpoints=sorted({*needed, *(fit.key for fit in chosen)}) if kept else [],
            changes={k: dict(r.spec.settings) for k, r in self._asked.items() if r.spec.settings},
            versions=versions(),
            crashed=any(r.status == "failed" for r in (*self._fits.values(), *evaluations)),
        )

    def _method(self) -> Steps[PredictorSpec]:
        settings, method = self.planned.setup.network.settings, self.planned.method
        start = partial(tuned, method) if settings.tune and not method.tunes else method.procedure
        procedure = start(settings, self.seed, list(self.planned.arm.runs))
        return (yield from _follow(procedure, self._fit_at_learning_rate))

    def _fit_at_learning_rate(self, specs: Sequence[FitSpec]) -> Steps[Sequence[Fit]]:
        if self.planned.arm.settings.get("train.lr") == "auto":
            if (seed := specs[0].seed) not in self._learning_rates:
                before = set(self._fits)
                self._learning_rates[seed] = yield from _follow(
                    choose_learning_rate(seed), self._fit
                )
                self._shared += [key for key in self._fits if key not in before]
            lr = self._learning_rates[seed]
            specs = [replace(spec, settings={"train.lr": lr, **spec.settings}) for spec in specs]
        return (yield from self._fit(specs))

    def _fit(self, specs: Sequence[FitSpec]) -> Steps[Sequence[Fit]]:
        if of_seed := self.planned.identity.seed_settings.get(specs[0].seed):
            specs = [replace(spec, settings={**of_seed, **spec.settings}) for spec in specs]
        keys = self.planned.identity.fit_keys(specs, list(self._fits.values()))
        return (yield from self._ask([FitRequest(*pair) for pair in zip(keys, specs, strict=True)]))

    def _ask(self, requests: Sequence[FitRequest]) -> Steps[Sequence[Fit]]:
        fits: Sequence[Fit] = yield requests
        for request, fit in zip(requests, fits, strict=True):
            spec = replace(request.spec, settings={**request.spec.settings, **fit.tuned})
            self._asked[request.key] = replace(request, spec=spec)
        self._fits |= {fit.key: fit for fit in fits}
        return fits

    def _refit(self, chosen: Fit) -> FitSpec:
        """Return the fit that repeats the chosen one, with the validation rows added.

        It follows the same schedule at the chosen rates, up to the chosen step.
        """
        spec = replace(self._asked[chosen.key].spec, refit=True, to_beat=None, tuning=None)
        if not chosen.checks:  # An estimator has neither.
            return spec
        if RULES[spec.rule].scheduled or self.planned.setup.network.code.refits_from_start:
            return replace(spec, rates=Given(chosen.start_rates), last_step=chosen.best.step)
        rule = "fixed" if self.planned.method.as_is or any(chosen.best.rates) else "off"
        return replace(spec, rule=rule, rates=Given(chosen.best.rates), last_step=chosen.best.step)

    def _evaluation(
        self, fits: Sequence[Fit], step: str | None = None, tuned_on: Sequence[Fit] = ()
    ) -> EvaluationRequest:
        pooled = tuple(self._asked[fit.key] for fit in fits)
        tuned = tuple(self._asked[fit.key] for fit in tuned_on) if step else ()
        key = self.planned.identity.evaluation_key(self.seed, pooled, step, tuned)
        return EvaluationRequest(key, pooled, step, tuned)

    def _with_weights(self, wanted: Wanted) -> Steps[Wanted]:
        """Train again the fits whose weights an evaluation needs, if they were not saved."""

        def lacking(request: EvaluationRequest) -> list[FitRequest]:
            needs = () if self.folder.cached_record(request) else request.needs
            return [fit for fit in needs if not self._has_weights(fit.key)]

        # A trial's test alone is not worth it.
        if any(lacking(r) for place, r in wanted.items() if place == _ANSWER or r.shift):
            again = {fit.key: fit for request in wanted.values() for fit in lacking(request)}
            yield from self._ask(
                [FitRequest(k, replace(r.spec, to_beat=None), True) for k, r in again.items()]
            )
        return {number: request for number, request in wanted.items() if not lacking(request)}

    def _has_weights(self, fit: str) -> bool:
        return fit in self._planned_fits or self.folder.weights.has(fit)

    def _check(self, fits: Sequence[Fit]) -> None:
        """Refuse a method's answer that could leak: another seed trains on other rows."""
        specs = [self._asked[fit.key].spec for fit in fits if fit.status == "ok"]
        loadings = (self.planned.setup.network.with_settings(s.settings).loading() for s in specs)
        views = {(each.train_rows, each.transforms.size, each.input_clip) for each in loadings}
        if not fits or len(views) > 1 or any(spec.seed != self.seed for spec in specs):
            raise ValueError(
                f"{self.planned.arm.method} must answer with fits of its own seed, which agree in "
                "train.rows, images.size and model.input_clip."
            )


def _follow(
    procedure: Generator[Sequence[FitSpec], Sequence[Fit], T],
    fit: Callable[[Sequence[FitSpec]], Steps[Sequence[Fit]]],
) -> Steps[T]:
    """Run a method's generator to its end, and have `fit` train what it asks for."""
    fits = None
    while True:
        try:
            specs = next(procedure) if fits is None else procedure.send(fits)
        except StopIteration as end:
            answer: T = end.value
            return answer
        fits = yield from fit(specs)


def _all_ok(fits: Sequence[Fit]) -> bool:
    return all(fit.status == "ok" for fit in fits)
