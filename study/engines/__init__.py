"""What carries a fit out. This file is free of torch, since planning reads it.

An engine is a module with `train`, `load` and `layer_names`. It is handed a datamodule, which has
no test rows, and never the dataset.
"""

from study.core.specs import NetworkSpec
from study.engines import stack

ENGINES = {
    "lightning": "study.engines.lightning.engine",
    "stack": "study.engines.stack.engine",
    "estimator": "study.engines.estimator",
}


def engine_for(spec: NetworkSpec, rule: str) -> str:
    if spec.estimator:
        return "estimator"
    return "stack" if spec.model in stack.MODELS and not stack.lacks(spec, rule) else "lightning"
