"""Per task: the likelihood, the predictive distribution and streaming metrics."""

from typing import Any

from datamodules.core.dataset import DatasetInfo
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.regression import Regression
from study.tasks.segmentation import Segmentation


def task_for(info: DatasetInfo) -> Task[Any]:
    if info.task == "regression":
        return Regression()
    return (Segmentation if info.task == "segmentation" else Classification)(len(info.classes))
