"""The registry of metrics, in the order of the result columns. docs/methods.md defines them.

This file imports no torch, since the report reads it. So it names each scorer by its path.
"""

from typing import Literal, NamedTuple

NUMBERS, ROWS, PIXELS = ("regression", "control"), ("classification",), ("segmentation",)
CLASSES = (*ROWS, *PIXELS, "language")
ALL = NUMBERS + CLASSES


class Metric(NamedTuple):
    """The description of a metric, by which the tables, MLflow and the report take it up.

    To add one, write a `study.metrics.scorer.Scorer` in this package, and enter a `Metric` in
    `METRICS`.

    Example:
        >>> mae = Metric("MAE", "lower", NUMBERS, "mae:Mae", "target units", 0.02, relative=True)
        >>> mae.axis("Test")
        'Test MAE (target units)'
    """

    label: str
    """Its name in tables and figures."""
    better: Literal["lower", "higher"] | None = None
    """Which direction is better, or None for a value that only describes."""
    tasks: tuple[str, ...] = ()
    """The tasks on which its scorer runs, such as `NUMBERS`, `CLASSES` or `ALL`."""
    scorer: str = ""
    """Its `Scorer`, as `FILE:CLASS` in this package."""
    unit: str = ""
    """Its unit, for the axes of figures."""
    rope: float | None = None
    """The default region of practical equivalence, within which a difference is treated as a tie.

    Only a metric that has one can be chosen as a study's `metric`.
    """
    relative: bool = False
    """Whether `rope` is a share of the baseline's mean, as suits a metric in the target's units."""

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, after which lower values are better."""
        return -1 if self.better == "higher" else 1

    def axis(self, prefix: str) -> str:
        """Return the label of a figure's axis, with any unit."""
        unit = f" ({self.unit})" if self.unit else ""
        return f"{prefix} {self.label}{unit}"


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
    "calibration_rmse": Metric(
        "Calibration RMSE", "lower", ALL, "calibration:CalibrationRmse", rope=0.01
    ),
    "epistemic": Metric("Epistemic", None, ALL, "pointwise:Epistemic"),
    "aleatoric": Metric("Aleatoric", None, ALL, "pointwise:Aleatoric"),
    "width_95": Metric("95% width", None, NUMBERS, "calibration:Width", "target units"),
    "set_size_95": Metric("95% set size", None, ROWS, "calibration:SetSize"),
    # These need more than a prediction and its target: unfamiliar inputs, or an agent's episodes.
    "ood_auroc": Metric("OOD AUROC", "higher"),
    "return": Metric("Return", "higher"),
    "random_return": Metric("Random return"),
}
