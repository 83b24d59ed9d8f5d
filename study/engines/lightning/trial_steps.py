"""Trial steps on a spare copy of a network, which test its arithmetic and leave the training alone.

They find out whether bfloat16 gives the right gradients, and whether a NaN arises without training.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from study.dropout.maths import Masks
from study.models.network import Network
from study.models.randomness import all_seeded

_TOLERANCE = 0.3
"""The largest relative error that counts as rounding. Healthy networks stayed under 0.1."""
_NEGLIGIBLE = 0.01
"""The share of the whole gradient's norm under which a gradient is noise, as before BatchNorm."""

Hook = Callable[[nn.Module, Any, Any], None]


def bfloat16_fault(network: Network, x: Tensor, masks: Masks) -> str | None:
    """Return what bfloat16 gets wrong in one step on the batch `x`, or None if nothing.

    Two independent passes cannot be compared. Rounding flips some ReLUs and max-pools, which
    changes the gradients of a healthy SegNet by over 100%. So in the float32 pass each layer's
    output is replaced by that of the bfloat16 pass, and both take the same branches.
    """
    names = {module: name for name, module in network.network.named_modules()}
    outputs: dict[nn.Module, deque[Tensor]] = defaultdict(deque)
    wrong_layers = []

    def record(layer: nn.Module, inputs: Any, output: Any) -> None:
        if _is_activation(output):
            outputs[layer].append(output.detach().clone())

    def replay(layer: nn.Module, inputs: Any, output: Any) -> None:
        if not (_is_activation(output) and outputs[layer]):
            return
        recorded = outputs[layer].popleft()
        if recorded.shape != output.shape:
            return
        has_weights = next(layer.parameters(), None) is not None
        if has_weights and _differs(recorded, output.detach(), floor=0.0):
            wrong_layers.append(names[layer])
        output.data.copy_(recorded)

    start = deepcopy(network.state_dict())
    try:
        with _after_each_layer(network, record):
            found = _gradients(network, x, masks, bfloat16=True)
    except Exception as error:  # Any failure that is not bfloat16's shows again in training.
        return f"the network fails ({type(error).__name__}: {error})"
    network.load_state_dict(start)  # A forward pass may change buffers, as spectral norm does.
    with _after_each_layer(network, replay):
        expected = _gradients(network, x, masks, bfloat16=False)

    if wrong_layers:
        return f"the output of {wrong_layers[0]} is wrong"
    floor = _NEGLIGIBLE * float(nn.utils.get_total_norm(expected.values()))
    for name in reversed(expected):  # A wrong gradient spreads to the layers before it.
        if _differs(found[name], expected[name], floor):
            return f"the gradient of {name.removeprefix('network.')} is wrong"
    return None


def gives_nan(network: Network, batches: Iterable[Tensor], masks: Masks) -> bool:
    """Return whether an output or a gradient is not finite for any of these batches of inputs."""
    for x in batches:
        gradients = _gradients(network, x, masks, bfloat16=False)
        with torch.no_grad(), all_seeded(0):
            output = network.raw(x, masks)
        if not all(values.isfinite().all() for values in (output, *gradients.values())):
            return True
    return False


def _gradients(network: Network, x: Tensor, masks: Masks, bfloat16: bool) -> dict[str, Tensor]:
    """Return the gradients of a fixed random mix of the outputs, which stands in for any loss."""
    weights = {*network.weights(), *network.weights(pretrained=True)}
    network.zero_grad()
    with all_seeded(0), network.noise_for("trial step"), torch.enable_grad():
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16), _Float32Noise():
            output = network.raw(x.clone(), masks)
        mix = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        if output.requires_grad:
            output.backward(mix.to(output))
    return {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
        for name, weight in network.named_parameters()
        if weight in weights
    }


class _Float32Noise(TorchFunctionMode):
    """A mode that draws noise in float32, since one seed gives other numbers in bfloat16."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.rand_like, torch.randn_like) and args and args[0].dtype == torch.bfloat16:
            return func(args[0].float(), **kwargs).bfloat16()
        if func in (torch.rand, torch.randn) and kwargs.get("dtype") == torch.bfloat16:
            return func(*args, **(kwargs | {"dtype": torch.float32})).bfloat16()
        if func in (Tensor.normal_, Tensor.uniform_) and args[0].dtype == torch.bfloat16:
            return args[0].copy_(func(args[0].float(), *args[1:], **kwargs))
        return func(*args, **kwargs)


@contextmanager
def _after_each_layer(network: Network, hook: Hook) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in network.network.modules():
            is_innermost = next(module.children(), None) is None
            if is_innermost and not isinstance(module, torch.jit.ScriptModule):  # It takes no hook.
                hooks.enter_context(module.register_forward_hook(hook))
        yield


def _is_activation(output: Any) -> bool:
    """Return whether this is a float tensor that can be overwritten, unlike an expanded one."""
    return isinstance(output, Tensor) and output.is_floating_point() and 0 not in output.stride()


def _differs(found: Tensor, expected: Tensor, floor: float) -> bool:
    """Return whether the error is more than rounding, over the values that float32 has finite."""
    error = (found - expected).where(expected.isfinite(), 0).norm()
    size = expected.where(expected.isfinite(), 0).norm()
    return not error <= _TOLERANCE * (size + floor)
