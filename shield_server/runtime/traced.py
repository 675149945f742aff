"""A module traced whole on the CPU.

A trace runs without Python's interpreter lock, so threads that share the rows never wait for each other.
"""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_USUAL_ROWS = 256


class _PackedLinear(nn.Module):
    """Its matrix is in bfloat16, and laid out once for the processor's own kernel."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        gain, self.out_features = getattr(layer, "gain", 1), layer.out_features
        self.weight = torch.ops.mkldnn._reorder_linear_weight((gain * layer.weight).bfloat16(), _USUAL_ROWS)
        self.bias = (gain * layer.bias).bfloat16()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(torch.bfloat16)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def _packed(module: nn.Module) -> nn.Module:
    module = deepcopy(module).eval()
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):  # Scripted, since a trace cannot hold a packed matrix.
                setattr(parent, name, torch.jit.script(_PackedLinear(child)))
    return module


def trace(
    module: nn.Module, example: Sequence[Tensor], bfloat16: bool, frozen: bool = False
) -> Callable[..., Any]:
    """`module` without gradients, for any number of rows. It follows the weights unless it is `frozen`."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = _packed(module) if frozen else module
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            traced = torch.jit.trace(module, tuple(example), check_trace=False)
        traced = torch.jit.freeze(traced) if frozen else traced

    def run(*inputs: Tensor) -> Any:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.jit.optimized_execution(False):
            return traced(*inputs)

    return run


class TracedProgram:
    """In bfloat16."""

    def __init__(self, module: nn.Module, example: Sequence[np.ndarray], frozen: bool) -> None:
        self._traced = trace(module, list(map(torch.from_numpy, example)), bfloat16=True, frozen=frozen)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return self._traced(*map(torch.from_numpy, inputs)).float().numpy()
