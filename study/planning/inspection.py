"""Tries a user's network or method on one batch, before any training.

That shows its faults, and the files and environment variables that it depends on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from datamodules.core.code_origins import importing_afresh
from datamodules.core.descriptions import Input
from datamodules.core.errors import InputError
from datamodules.core.names import named
from datamodules.core.observation import observe
from datamodules.core.seeding import Member
from datamodules.core.user_code import Code, reporting_user_errors
from study.core.specs import FitSpec, Given, NetworkSpec, Setup, UserCode
from study.dropout.calling import logits_of
from study.dropout.layers import dropout_layers
from study.dropout.modes import evaluating
from study.engines import fitting
from study.likelihoods import likelihood_for
from study.models.building import build_network
from study.models.randomness import all_seeded
from study.models.user_code import example_batch, has_own_step, user_network

_ROWS = 3


def with_dependencies(setup: Setup) -> UserCode:
    """Return the setup's code, with the files and environment variables that it reads."""
    code = setup.network.code
    parts = [part for part in (code.model, code.method, code.rule) if part]
    with importing_afresh():
        inspect(setup)  # The first run, which `observe` asks for.
    # What a datamodule reads is covered by the digest of its examples.
    found = observe(lambda: inspect(setup), parts, unless_in="datamodules.loaders")
    return replace(
        code,
        model=code.model and replace(code.model, dependencies=found),
        method=code.method and replace(code.method, dependencies=found),
        rule=code.rule and replace(code.rule, dependencies=found),
    )


def inspect(setup: Setup) -> list[str]:
    """Run a user's code on one small batch, and return notes on how it will be trained.

    Raises:
        InputError: If the code fails, or could not be trained or tested correctly.
    """
    spec, code = setup.network, setup.network.code
    small = setup.dataset.sample(2)
    small.prepare(spec.loading())
    data = small.datamodule(Member(0), spec.loading())
    x, y = example_batch(data.input, _ROWS), next(data.val_dataloader())[1]
    y = torch.zeros((_ROWS, *y.shape[1:]), dtype=y.dtype)
    code_name = " with ".join(
        str(part) for part in (code.model, code.pretrained, code.method, code.rule) if part
    )
    with (
        _hint_on_shape(code.model, data.input),
        reporting_user_errors(f"{code_name}, on a batch of shape {tuple(x.shape)},"),
    ):
        if code.model:
            _check_builds_anew(code.model, spec, data.input)
        network, skipped = build_network(spec, data.input, Member(0))
        with evaluating(network):
            _check_output(logits_of(network.network(x)), y, setup, code_name)
            network(x, "bernoulli")
        nll = likelihood_for(spec).nll(network(x, "bernoulli"), y).mean()
        (nll + network.kl(spec.settings.length_scale)).backward()
        is_random = not torch.equal(network(x, "off"), network(x, "off"))
        if has_own_step(network.network):
            _check_batch_hooks(network.network, x, y, code_name)
            _try_training(Setup(small, spec), FitSpec(0))
        if code.rule:
            _try_training(Setup(small, spec), FitSpec(0, "fixed", Given(spec.settings.fixed.p)))
    if code.method or code.rule or code.as_is:
        return []
    layers, rates = len(dropout_layers(network)), len(network.layers)
    shared_rates = f", with {rates} rates" if rates < layers else ""
    notes = [f"Dropout goes on {layers} layers{shared_rates}."]
    notes += setup.dataset.notes_on(spec.loading())
    if code.pretrained and code.pretrained.inputs_are_ready:
        notes.append("It gets the images' values as your datamodule has normalised them.")
    if has_own_step(network.network):
        notes.append("It trains with its own training_step and optimiser.")
    if code.model and code.model.dependencies:
        read = named([str(each) for each in code.model.dependencies])
        notes.append(f"Its results and saved models also depend on {read}.")
    notes += [f"Skipped {reason}." for reason in skipped]
    if is_random:
        notes.append(
            "Some noise of its own stays under every method, such as F.dropout or the dropout "
            "before a layer that is left out."
        )
    return notes


@contextmanager
def _hint_on_shape(model: Code | None, example: Input) -> Iterator[None]:
    """Add a hint to a size error, since the user may not know how to get the input's shape."""
    try:
        yield
    except InputError as error:
        is_size_error = isinstance(error.__cause__, RuntimeError | TypeError)
        if not (model and is_size_error and len(example.shape) > 1):
            raise
        raise InputError(
            f"{error}\nThe first argument of {model.name} is {example.shape[0]}, the size of an "
            f"input's first axis. A third argument named input_shape gets all of {example.shape}."
        ) from error


def _check_builds_anew(model: Code, spec: NetworkSpec, example: Input) -> None:
    """Refuse a model whose networks share a layer, which would carry one seed into the next."""
    with all_seeded(0):
        model.load()
        first, second = (user_network(model, spec, example) for _ in range(2))
    trained = (weight for weight in first.parameters() if weight.requires_grad)
    addresses = {weight.data_ptr() for weight in trained if not is_lazy(weight)}
    for name, weight in second.named_parameters():
        if not is_lazy(weight) and weight.numel() and weight.data_ptr() in addresses:
            raise InputError(
                f"Each call of {model} must make a new network, but two calls share the weight "
                f"{name}, so each training would start where the last one ended. Create or copy "
                f"its layer inside {model.name}."
            )


def _check_batch_hooks(module: Any, x: torch.Tensor, y: torch.Tensor, code_name: str) -> None:
    """Refuse hooks that change inputs outside training, since tests call only `forward`."""
    from study.engines.lightning.trial_trainer import trial_trainer  # It loads Lightning.

    batch = x.clone(), y.clone()
    with trial_trainer() as trainer:
        module.eval().trainer = trainer  # It has not started, so `trainer.training` is False.
        for hook in (module.on_before_batch_transfer, module.on_after_batch_transfer):
            batch = hook(batch, 0)
            if not torch.equal(batch[0], x):
                raise InputError(
                    f"{hook.__name__} of {code_name} changes the inputs outside training too, but "
                    "tests and predictions call only forward. Move that change into forward, or "
                    "make it only `if self.trainer.training`."
                )


def _try_training(setup: Setup, fit: FitSpec) -> None:
    brief = {"train.steps": 2, "train.lr": 1e-6, "validation.checks": 1, "validation.rows": 2}
    fitting.fit(Setup(setup.dataset, setup.network.with_settings(brief)), [fit])


def _check_output(output: object, y: torch.Tensor, setup: Setup, code_name: str) -> None:
    """Refuse an output of the wrong shape, or one that holds probabilities instead of logits."""
    outputs, task = setup.network.outputs, setup.dataset.info.task
    allowed = [(len(y), outputs, *y.shape[1:])]
    if task == "language":
        allowed = [(*y.shape, outputs)]
    elif outputs <= 2:  # A mean without its noise, or one logit for two classes.
        allowed += [(len(y), 1, *y.shape[1:]), tuple(y.shape)]
    found = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
    if found not in allowed:
        raise InputError(f"{code_name} returns {found}, but this {task} needs {allowed[0]}.")
    last_operation: Any = getattr(output, "grad_fn", None)
    while type(last_operation).__name__.startswith(("Squeeze", "View")):
        last_operation = last_operation.next_functions[0][0]
    if task != "regression" and type(last_operation).__name__.startswith(("Softmax", "Sigmoid")):
        raise InputError(f"{code_name} returns probabilities. It should return their logits.")
