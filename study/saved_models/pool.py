"""Several saved models of one method, which predict as one."""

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
    """Saved models of one dataset, whose predictions are mixed with equal weights.

    A pool of one gives exactly that model's numbers.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self.members = [SavedModel(folder) for folder in folders]
        self.card = self.members[0].card
        """It tells the task, the classes and the kind of input, which all members share."""

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """Load a deployed model's folder, or a single saved model's."""
        return cls(member_folders(folder))

    def predictions(self, batches: Iterable[Sequence[Tensor]]) -> Iterator[Pooled]:
        """Yield a prediction for each batch, which holds the rows as each member encodes them."""
        with ExitStack() as contexts:
            functions = [
                contexts.enter_context(each.predicting(each.inference, by_row=each.card.by_row))
                for each in self.members
            ]
            for batch in batches:
                yield self._pooled(list(map(self._predict, functions, batch)))

    def _predict(self, function: Callable[[Tensor], Any], x: Tensor) -> Any:
        """A language model predicts what follows each row's last token."""
        prediction = function(x)
        if self.card.info.task != "language":
            return prediction
        places = torch.full_like(x, IGNORED, device=prediction.guess.device)
        places[:, -1] = 0
        return prediction.points(places)[0]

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
