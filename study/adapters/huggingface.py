"""Learns a converted model's rates inside Hugging Face's Trainer."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from study.adapters.counting import count_targets, needs_counting
from study.rates.distributed import mean_over_processes
from study.rates.optimizer import RateOptimizer

_STATE_KEY = "RateOptimizer"


class LearnRatesCallback(TrainerCallback):  # type: ignore[misc]
    """A callback for Hugging Face's Trainer that learns a converted model's dropout rates.

    It runs a `RateOptimizer` on the Trainer's model, and the Trainer's own optimiser never moves
    the rates. The Trainer supplies `steps`. Under the paper's objective, or with a `length_scale`,
    `targets` is counted from the training loader and the callback adds the KL term, so keep that
    out of your loss. The callback's state is saved and resumed with the Trainer's.

    It needs the extra `pretrained`.

    Args:
        heldout: A loader or a list of validation batches, collated as for training. With them the
            rates follow the held-out rule, and without them the paper's objective.
        **options: Any further arguments of `RateOptimizer`.

    Example:
        >>> import tempfile
        >>> import torch
        >>> import transformers as hf
        >>> from study import LearnRatesCallback, convert, dropout_rates
        >>> config = hf.BertConfig(hidden_size=12, num_hidden_layers=1, intermediate_size=12)
        >>> model = convert(hf.BertForSequenceClassification(config), where="in-place")
        >>> rows = [{"input_ids": torch.randint(50, (6,)), "labels": n % 2} for n in range(32)]
        >>> callback = LearnRatesCallback(heldout=torch.utils.data.DataLoader(rows[16:], 8))
        >>> with tempfile.TemporaryDirectory() as folder:  # doctest: +ELLIPSIS
        ...     arguments = hf.TrainingArguments(folder, use_cpu=True, report_to="none")
        ...     trainer = hf.Trainer(model, arguments, None, rows[:16], callbacks=[callback])
        ...     result = trainer.train()
        {'train_runtime': ...}
        >>> learned = dropout_rates(model)
    """

    def __init__(self, heldout: Iterable[Any] | None = None, **options: Any) -> None:
        RateOptimizer.check_options(options)
        self._heldout, self._options = heldout, options
        self._unclipped: dict[Tensor, Tensor] = {}
        self._hooks: list[Any] = []
        self.optimizer: RateOptimizer | None = None
        """The `RateOptimizer`, or None until a training has started."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        options: dict[str, Any] = {"steps": state.max_steps} | self._options
        if needs_counting(self._heldout, options):
            loader = parts["train_dataloader"]
            options["targets"] = count_targets(loader, _first_batch(loader), args.device)
        self.optimizer = RateOptimizer(parts["model"], self._heldout, **options)
        if state.global_step and (saved := state.stateful_callbacks.get(_STATE_KEY)):
            self.optimizer.load_state_dict(_from_json(saved))
        self.optimizer.steps_done = state.global_step

        # The Trainer calls back only after clipping, which would tilt the balance of the loss
        # against the KL term. So the logits' gradients are noted as they arrive.
        self._remove_hooks()
        if self._heldout is None:
            learning = (logit for logit in self.optimizer.logits if logit.requires_grad)
            self._hooks = [
                each.register_post_accumulate_grad_hook(self._note_unclipped_gradient)
                for each in learning
            ]

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        assert self.optimizer
        scaler = getattr(parts["optimizer"], "scaler", None)
        scale = 1.0 if scaler is None else float(scaler.get_scale())
        # Clipping has already unscaled the weights' gradients. Without it they carry the scale.
        remaining_scale = 1.0 if args.max_grad_norm else scale
        for logit in self.optimizer.logits:
            if logit in self._unclipped:
                logit.grad = mean_over_processes(self._unclipped[logit]) * (remaining_scale / scale)
        self.optimizer.step(None if scaler is None else remaining_scale)
        self._unclipped.clear()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if control.should_save:
            self._put_state_into(state)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._put_state_into(state)

    def on_evaluate(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._put_state_into(state)  # The Trainer may now find its best model, and save it.

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._remove_hooks()

    def _put_state_into(self, trainer_state: Any) -> None:
        """Store the rates' state in the Trainer's, which is all that a resumed callback gets."""
        if self.optimizer is not None:
            trainer_state.stateful_callbacks[_STATE_KEY] = _as_json(self.optimizer.state_dict())

    def _note_unclipped_gradient(self, logit: Tensor) -> None:
        assert logit.grad is not None
        self._unclipped[logit] = logit.grad.clone()

    def _remove_hooks(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()


def _first_batch(loader: Any) -> Any:
    """Collate some rows without going through the loader, which would change its shuffling."""
    try:
        rows = [loader.dataset[row] for row in range(min(64, len(loader.dataset)))]
    except (TypeError, NotImplementedError):
        raise ValueError("The training set has no length. Give targets=N.") from None
    with torch.random.fork_rng([]):
        return loader.collate_fn(rows)


def _as_json(state: dict[str, Any]) -> dict[str, Any]:
    adam = state["adam"]
    moments = {
        str(index): {name: value.item() for name, value in each.items()}
        for index, each in adam["state"].items()
    }
    return state | {"adam": adam | {"state": moments}}


def _from_json(state: dict[str, Any]) -> dict[str, Any]:
    adam = state["adam"]
    moments = {
        int(index): {name: torch.tensor(value) for name, value in each.items()}
        for index, each in adam["state"].items()
    }
    return state | {"adam": adam | {"state": moments}}
