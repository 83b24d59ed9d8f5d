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
"""The key in `Evaluations` for the method's own answer, which no trial's number can be."""

Evaluations = dict[int | str, EvaluationRequest]
"""The evaluations that a run needs, by a trial's number, a shift's name or `_ANSWER`."""

T = TypeVar("T")
Steps = Generator[Sequence[Request], Sequence[Any], T]
"""A generator that yields requests, and is sent their records once all of them exist."""


class PendingRun:
    """The unfinished run of one arm on one seed.

    Args:
        planned: The arm.
        seed: The seed.
        folder: The study folder, which tells what is stored already.
        planned_fits: For a run that is only stepped through to plan it, the keys of the fits that
            would be trained. They count as having weights, so their evaluations are asked for too.

    Attributes:
        requests: The work that the run waits for. `receive` takes the records of that work.
        record: The run's result once there are no more requests, and until then None.
    """

    def __init__(
        self, planned: PlannedArm, seed: int, folder: StudyFolder, planned_fits: Container[str] = ()
    ) -> None:
        self.planned, self.seed, self.folder = planned, seed, folder
        self._planned_fits = planned_fits
        self.record: RunRecord | None = None
        self._requests_by_key: dict[str, FitRequest] = {}
        self._fits: dict[str, Fit] = {}
        self._learning_rates: dict[int, float] = {}
        self._shared: list[str] = []
        """The keys of the fits that chose the learning rate, which all methods share."""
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
        self._check_answer(chosen)
        if planned.arm.settings.get("refit") and _all_ok(chosen):
            final = yield from self._fit([self._refit(fit) for fit in chosen])

        wanted = {} if planned.arm.shift else self._trial_evaluations(answer.trials)
        if _all_ok(final):
            wanted |= self._answer_evaluations(final, planned.identity.step or answer.step, chosen)
        wanted = yield from self._with_weights(wanted)
        # Where the answer is a trial, the later request stands for both.
        evaluations = yield list({request.key: request for request in wanted.values()}.values())

        keys = {number: request.key for number, request in wanted.items()}
        needed = [fit.key for request in wanted.values() for fit in request.needs]
        keeps_weights = self.seed in planned.kept_seeds
        specs = {key: request.spec for key, request in self._requests_by_key.items()}
        return RunRecord(
            fits=list(self._fits),
            trials=[trial.key for trial in answer.trials],
            chosen=[fit.key for fit in chosen],
            final=[fit.key for fit in final],
            evaluation=keys.pop(_ANSWER, None),
            trial_evaluations={n: key for n, key in keys.items() if isinstance(n, int)},
            shifted={name: key for name, key in keys.items() if isinstance(name, str)},
            shared=self._shared,
            checkpoints=sorted({*needed, *(fit.key for fit in chosen)}) if keeps_weights else [],
            changes={key: dict(spec.settings) for key, spec in specs.items() if spec.settings},
            versions=versions(),
            crashed=any(r.status == "failed" for r in (*self._fits.values(), *evaluations)),
        )

    def _trial_evaluations(self, trials: Sequence[Fit]) -> Evaluations:
        """Return a test of each trial that beat all before it, for the break-even curve."""
        wanted: Evaluations = {}
        best_loss = math.inf
        for number, trial in enumerate(trials):
            loss = trial.validation_loss or 0.0
            if trial.status == "ok" and loss < best_loss:
                best_loss = loss
                wanted[number] = self._evaluation([trial])
        return wanted

    def _answer_evaluations(
        self, final: Sequence[Fit], step: str | None, chosen: Sequence[Fit]
    ) -> Evaluations:
        """Return the tests of the method's answer: on the test set, and under each shift."""
        planned = self.planned
        request = self._evaluation(final, step, chosen)
        saves_model = (
            self.seed in planned.kept_seeds
            and planned.arm.condition == BASE
            and planned.keeps_rows
            and not self.folder.weights.model(request.key)  # No model is written twice.
        )
        wanted: Evaluations = {
            _ANSWER: replace(request, keep_model=saves_model, keep_rows=planned.keeps_rows)
        }
        for shift in planned.setup.network.settings.shift:
            key = planned.identity.shifted_key(request.key, shift)
            wanted[shift] = replace(request, key=key, shift=shift)
        return wanted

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
        if seed_settings := self.planned.identity.seed_settings.get(specs[0].seed):
            specs = [replace(spec, settings={**seed_settings, **spec.settings}) for spec in specs]
        keys = self.planned.identity.fit_keys(specs, list(self._fits.values()))
        return (yield from self._ask([FitRequest(*pair) for pair in zip(keys, specs, strict=True)]))

    def _ask(self, requests: Sequence[FitRequest]) -> Steps[Sequence[Fit]]:
        fits: Sequence[Fit] = yield requests
        for request, fit in zip(requests, fits, strict=True):
            spec = replace(request.spec, settings={**request.spec.settings, **fit.tuned})
            self._requests_by_key[request.key] = replace(request, spec=spec)
        self._fits |= {fit.key: fit for fit in fits}
        return fits

    def _refit(self, chosen: Fit) -> FitSpec:
        """Return the fit that repeats the chosen one, with the validation rows added.

        It follows the same schedule at the chosen rates, up to the chosen step.
        """
        spec = replace(
            self._requests_by_key[chosen.key].spec, refit=True, to_beat=None, tuning=None
        )
        if not chosen.checks:  # An estimator has neither rates nor steps.
            return spec
        if RULES[spec.rule].scheduled or self.planned.setup.network.code.refits_from_start:
            return replace(spec, rates=Given(chosen.start_rates), last_step=chosen.best.step)
        rule = "fixed" if self.planned.method.as_is or any(chosen.best.rates) else "off"
        return replace(spec, rule=rule, rates=Given(chosen.best.rates), last_step=chosen.best.step)

    def _evaluation(
        self, fits: Sequence[Fit], step: str | None = None, tuned_on: Sequence[Fit] = ()
    ) -> EvaluationRequest:
        pooled = tuple(self._requests_by_key[fit.key] for fit in fits)
        tuned = tuple(self._requests_by_key[fit.key] for fit in tuned_on) if step else ()
        key = self.planned.identity.evaluation_key(self.seed, pooled, step, tuned)
        return EvaluationRequest(key, pooled, step, tuned)

    def _with_weights(self, wanted: Evaluations) -> Steps[Evaluations]:
        """Train again the fits whose weights an evaluation needs, if those were not saved.

        Returns:
            The evaluations that can now be made.
        """

        def lacking(request: EvaluationRequest) -> list[FitRequest]:
            needs = () if self.folder.cached_record(request) else request.needs
            return [fit for fit in needs if not self._has_weights(fit.key)]

        # A trial's test alone is not worth a training.
        if any(lacking(r) for place, r in wanted.items() if place == _ANSWER or r.shift):
            again = {fit.key: fit for request in wanted.values() for fit in lacking(request)}
            yield from self._ask(
                [FitRequest(k, replace(r.spec, to_beat=None), True) for k, r in again.items()]
            )
        return {number: request for number, request in wanted.items() if not lacking(request)}

    def _has_weights(self, fit: str) -> bool:
        return fit in self._planned_fits or self.folder.weights.has(fit)

    def _check_answer(self, fits: Sequence[Fit]) -> None:
        """Refuse a method's answer that could leak test rows, as another seed's fit would."""
        specs = [self._requests_by_key[fit.key].spec for fit in fits if fit.status == "ok"]
        loadings = (self.planned.setup.network.with_settings(s.settings).loading() for s in specs)
        preprocessings = {
            (each.train_rows, each.transforms.size, each.input_clip) for each in loadings
        }
        if not fits or len(preprocessings) > 1 or any(spec.seed != self.seed for spec in specs):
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
