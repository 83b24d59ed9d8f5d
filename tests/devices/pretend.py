"""A second device on the CPU, which refuses what a GPU would: mixed operands, and NumPy."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "is_there")


def _put_there(value):
    for tensor in _tensors(value):
        tensor.untyped_storage().is_there = True
    return value


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class PretendDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        operands = _tensors((args, kwargs))
        there = any(map(_is_there, operands))
        self.operations += there
        if name == "__get__" and function.__self__.__name__ == "device" and there:
            return DEVICE
        if name in ("numpy", "__array__") and there:
            raise TypeError("NumPy cannot read a tensor on the device.")
        if name in ("to", "cpu", "type_as", "as_tensor") and isinstance(args[0], Tensor):
            return self._moved(function, args, kwargs)
        if name in _INDEXING:  # The CPU's indices may pick from the device, but not the reverse.
            operands = [args[0], *args[2:]] if _is_there(args[0]) else operands
        here = [t for t in _tensors(operands) if t.ndim and not _is_there(t)]
        if there and here and name not in _MAY_MIX:
            raise RuntimeError(f"{name} got tensors on the CPU and on the device.")
        result = function(*args, **kwargs)
        if asked := kwargs.get("device"):
            there = torch.device(asked) == DEVICE
        elif name in _MAY_MIX:
            return result
        return _put_there(result) if there else result

    def _moved(self, function, args, kwargs):
        was = wanted = _is_there(args[0])
        for value in (*args[1:], *kwargs.values()):
            if isinstance(value, Tensor):
                wanted = _is_there(value)
            elif isinstance(value, torch.device | str):
                wanted = torch.device(value) == DEVICE
        wanted &= function.__name__ != "cpu"
        result = function(*args, **kwargs)
        result = result if wanted == was else result.clone()
        return _put_there(result) if wanted else result
