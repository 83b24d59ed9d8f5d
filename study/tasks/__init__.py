"""Per task: the likelihood, the predictive distribution and streaming metrics."""

from typing import Any

from datamodules.base import Facts
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.regression import Regression


def task_for(facts: Facts) -> Task[Any]:
    return Regression() if facts.task == "regression" else Classification(len(facts.classes))
