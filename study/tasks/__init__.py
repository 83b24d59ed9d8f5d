"""Per task: the likelihood, the predictive distribution and streaming metrics."""

from typing import Any

from datamodules.base import Facts
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.regression import Regression
from study.tasks.segmentation import Segmentation


def task_for(facts: Facts) -> Task[Any]:
    if facts.task == "regression":
        return Regression()
    return (Segmentation if facts.task == "segmentation" else Classification)(len(facts.classes))
