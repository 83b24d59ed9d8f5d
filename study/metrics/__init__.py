"""Every metric, in the order of the result columns. docs/methods.md defines them.

This file is free of torch, since the report reads it. So it names each scorer by its path.
"""

from typing import Literal, NamedTuple

NUMBERS, ROWS, PIXELS = ("regression", "control"), ("classification",), ("segmentation",)
CLASSES = (*ROWS, *PIXELS, "language")
ALL = NUMBERS + CLASSES


class Metric(NamedTuple):
    label: str
    better: Literal["lower", "higher"] | None = None
    tasks: tuple[str, ...] = ()
    """Those on which its scorer runs."""
    scorer: str = ""
    """`FILE:CLASS` of a `Scorer` in this package."""
    unit: str = ""
    rope: float | None = None
    """The default region of equivalence. A study can go by a metric that has one."""
    relative: bool = False
    """Whether that region is a share of the baseline's mean, as for one in the target's units."""

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return -1 if self.better == "higher" else 1

    def axis(self, prefix: str) -> str:
        return f"{prefix} {self.label}" + f" ({self.unit})" * bool(self.unit)


METRICS = {
    "rmse": Metric("RMSE", "lower", NUMBERS, "pointwise:Rmse", "target units", 0.02, True),
    "nll": Metric("NLL", "lower", ALL, "pointwise:Nll", "nats", rope=0.05),
    "crps": Metric("CRPS", "lower", NUMBERS, "pointwise:Crps", "target units", 0.02, True),
    "coverage_95": Metric("95% coverage", None, ALL, "calibration:Coverage"),
    "accuracy": Metric("Accuracy", "higher", CLASSES, "pointwise:Accuracy", rope=0.01),
    "auroc": Metric("AUROC", "higher", ROWS, "auroc:Auroc", rope=0.01),
    "miou": Metric("mIoU", "higher", PIXELS, "iou:MeanIou", rope=0.01),
    "brier": Metric("Brier", "lower", CLASSES, "pointwise:Brier", rope=0.01),
    "ece": Metric("ECE", "lower", CLASSES, "calibration:Ece", rope=0.01),
    "calibration_rmse": Metric("Calibration RMSE", "lower", ALL, "calibration:Gap", rope=0.01),
    "epistemic": Metric("Epistemic", None, ALL, "pointwise:Epistemic"),
    "aleatoric": Metric("Aleatoric", None, ALL, "pointwise:Aleatoric"),
    "width_95": Metric("95% width", None, NUMBERS, "calibration:Width", "target units"),
    "set_size_95": Metric("95% set size", None, ROWS, "calibration:SetSize"),
    # These need more than a prediction and its target: outliers, or an agent's episodes.
    "ood_auroc": Metric("OOD AUROC", "higher"),
    "return": Metric("Return", "higher"),
    "random_return": Metric("Random return"),
}
