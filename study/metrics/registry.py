"""The test metrics' names, in the order of the result columns. docs/methods.md defines them."""

from typing import Literal, NamedTuple

_TABLES, _CLASSES = ("regression", "classification"), ("classification", "segmentation")


class Metric(NamedTuple):
    label: str
    better: Literal["lower", "higher"] | None = None
    tasks: tuple[str, ...] = ()
    """Those on which a study can go by it."""
    unit: str = ""
    rope: float | None = None
    """The default region of equivalence; None where a study cannot go by it."""
    relative: bool = False
    """Whether that region is a share of the baseline's mean, since the units are the target's."""

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return -1 if self.better == "higher" else 1

    def axis(self, prefix: str) -> str:
        return f"{prefix} {self.label}" + f" ({self.unit})" * bool(self.unit)


METRICS = {
    "rmse": Metric("RMSE", "lower", ("regression",), "target units", rope=0.02, relative=True),
    "nll": Metric("NLL", "lower", (*_TABLES, "segmentation", "control"), "nats", rope=0.05),
    "crps": Metric("CRPS", "lower", ("regression",), "target units", rope=0.02, relative=True),
    "coverage_95": Metric("95% coverage"),
    "accuracy": Metric("Accuracy", "higher", _CLASSES, rope=0.01),
    "auroc": Metric("AUROC", "higher", ("classification",), rope=0.01),
    "miou": Metric("mIoU", "higher", ("segmentation",), rope=0.01),
    "brier": Metric("Brier", "lower", _CLASSES, rope=0.01),
    "ece": Metric("ECE", "lower", _CLASSES, rope=0.01),
    "calibration_rmse": Metric("Calibration RMSE", "lower", (*_TABLES, "segmentation"), rope=0.01),
    "epistemic": Metric("Epistemic"),
    "aleatoric": Metric("Aleatoric"),
    "ood_auroc": Metric("OOD AUROC", "higher"),
    "return": Metric("Return", "higher"),
    "random_return": Metric("Random return"),
}
