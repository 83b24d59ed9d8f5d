"""An ensemble of one method's saved models."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.core.descriptions import IGNORED
from datamodules.core.scaling import Scaler
from study.saved_models.loading import SavedModel
from study.saved_models.pooling import InTargetUnits, PooledClasses, PooledNumbers
from study.store.deployed import member_folders

Pooled = PooledNumbers | PooledClasses


class Pool:
    """An ensemble of saved models of one dataset, whose predictions are mixed with equal weights.

    An ensemble of one gives exactly that model's numbers.

    Args:
        folders: The folder of each saved model.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self.members = [SavedModel(folder) for folder in folders]
        self.card = self.members[0].card
        """The first member's card. All members share its task, classes and kind of input."""

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """Load a deployed model's folder, or a single saved model's."""
        return cls(member_folders(folder))

    def predictions(self, batches: Iterable[Sequence[Tensor]]) -> Iterator[Pooled]:
        """Yield the ensemble's prediction for each batch.

        Args:
            batches: Each holds a tensor for each member: the same rows, as that member encodes
                them.
        """
        with ExitStack() as contexts:
            functions = [
                contexts.enter_context(each.predicting(each.inference, by_row=each.card.by_row))
                for each in self.members
            ]
            for batch in batches:
                yield self._pooled(list(map(self._predict, functions, batch)))

    def _predict(self, function: Callable[[Tensor], Any], x: Tensor) -> Any:
        """Return one member's prediction. For language, that is of each row's next token only."""
        prediction = function(x)
        if self.card.info.task != "language":
            return prediction
        # `points` keeps the positions that have a target, so only the last one is given any.
        targets = torch.full_like(x, IGNORED, device=prediction.guess.device)
        targets[:, -1] = 0
        return prediction.points(targets)[0]

    def _pooled(self, predictions: Sequence[Any]) -> Pooled:
        if self.card.info.classes:
            return PooledClasses(predictions)
        scalers = [Scaler.of(member.fitted, "target") for member in self.members]
        return PooledNumbers(
            [
                InTargetUnits(prediction, scaler.mean.item(), scaler.scale.item())
                for prediction, scaler in zip(predictions, scalers, strict=True)
            ]
        )
