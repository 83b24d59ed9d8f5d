"""The test metrics' names, in the order of the result columns. docs/methods.md defines them."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    label: str
    better: Literal["lower", "higher"] | None = None


METRICS = {
    "rmse": Metric("RMSE", "lower"),
    "nll": Metric("NLL", "lower"),
    "crps": Metric("CRPS", "lower"),
    "coverage_95": Metric("95% coverage"),
    "accuracy": Metric("Accuracy", "higher"),
    "miou": Metric("mIoU", "higher"),
    "brier": Metric("Brier", "lower"),
    "ece": Metric("ECE", "lower"),
    "calibration_rmse": Metric("Calibration RMSE", "lower"),
    "epistemic": Metric("Epistemic"),
    "aleatoric": Metric("Aleatoric"),
    "ood_auroc": Metric("OOD AUROC", "higher"),
    "return": Metric("Return", "higher"),
    "random_return": Metric("Random return"),
}
