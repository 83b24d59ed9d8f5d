"""Deep copies of models and of inputs, including the tensors that `deepcopy` refuses."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def copy_model(model: nn.Module) -> nn.Module:
    """Return a deep copy of the model.

    `weight_norm` and pruning keep a computed weight on their layer, which `deepcopy` refuses. They
    compute it again before each forward pass, so a detached copy will do.
    """
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return deepcopy(model, computed)


def copy_data(data: Any) -> Any:
    """Return a deep copy of any structure of inputs or outputs, with its tensors detached."""
    with _CloneTensors():
        return deepcopy(data)


class _CloneTensors(TorchFunctionMode):
    """A mode in which `deepcopy` clones tensors, instead of copying all that is behind a slice."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is Tensor.__deepcopy__:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))
