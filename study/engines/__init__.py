"""The engines, which carry out trainings. This file imports no torch, since planning reads it.

An engine is a module with three functions:

- `layer_names(spec, example)` returns the name of each rate of the network.
- `train(spec, data, rule, histories, on_step, saves)` trains a network for each `History`, and
  fills that in. It returns its own name, and the reason if it had to take a slower way.
- `load(spec, example, member, state)` returns a network with these weights, ready to predict.

An engine is given a datamodule, which has no test rows, and never the dataset.
"""

from study.core.specs import NetworkSpec
from study.engines import stack

ENGINES = {
    "lightning": "study.engines.lightning.engine",
    "stack": "study.engines.stack.engine",
    "estimator": "study.engines.estimator",
}


def engine_for(spec: NetworkSpec, rule: str) -> str:
    """Return the name of the fastest engine that can train this network under this rate rule."""
    if spec.estimator:
        return "estimator"
    if spec.model in stack.MODELS and not stack.lacks(spec, rule):
        return "stack"
    return "lightning"
