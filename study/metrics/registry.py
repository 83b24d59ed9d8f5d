"""The test metrics' names, in the order of the result columns. docs/methods.md defines them."""

from typing import Literal, NamedTuple

_TABLES, _CLASSES = ("regression", "classification"), ("classification", "segmentation")


class Metric(NamedTuple):
    label: str
    better: Literal["lower", "higher"] | None = None
    tasks: tuple[str, ...] = ()
    """Those on which a study can go by it."""
    unit: str = ""

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return -1 if self.better == "higher" else 1

    def axis(self, prefix: str) -> str:
        return f"{prefix} {self.label}" + f" ({self.unit})" * bool(self.unit)


METRICS = {
    "rmse": Metric("RMSE", "lower", ("regression",), "target units"),
    "nll": Metric("NLL", "lower", (*_TABLES, "segmentation", "control"), "nats"),
    "crps": Metric("CRPS", "lower", ("regression",), "target units"),
    "coverage_95": Metric("95% coverage"),
    "accuracy": Metric("Accuracy", "higher", _CLASSES),
    "auroc": Metric("AUROC", "higher", ("classification",)),
    "miou": Metric("mIoU", "higher", ("segmentation",)),
    "brier": Metric("Brier", "lower", _CLASSES),
    "ece": Metric("ECE", "lower", _CLASSES),
    "calibration_rmse": Metric("Calibration RMSE", "lower", (*_TABLES, "segmentation")),
    "epistemic": Metric("Epistemic"),
    "aleatoric": Metric("Aleatoric"),
    "ood_auroc": Metric("OOD AUROC", "higher"),
    "return": Metric("Return", "higher"),
    "random_return": Metric("Random return"),
}
