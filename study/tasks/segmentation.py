"""Segmentation: classification of pixels, some of which are void."""

from torch import Tensor

from datamodules.core.dataset import VOID
from study.core.records import Scores
from study.tasks.classification import Classification, ClassificationScorer


class SegmentationScorer(ClassificationScorer):
    def compute(self) -> Scores:
        """IoU comes from the one confusion matrix. A class that never occurs is left out."""
        scores, confusion = super().compute(), self.confusion.double()
        hits = confusion.diagonal()
        iou = hits / (confusion.sum(0) + confusion.sum(1) - hits)
        metrics = {**scores.metrics, "miou": iou.nanmean().item()}
        return scores.model_copy(update={"metrics": metrics, "class_iou": iou.tolist()})


class Segmentation(Classification):
    void = VOID

    def scorer(self, target_scale: float) -> SegmentationScorer:
        return SegmentationScorer(self.classes)

    def labelled(self, targets: Tensor) -> Tensor:
        return (targets != VOID).sum(1)
