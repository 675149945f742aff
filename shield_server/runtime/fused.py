"""A copy of a model for a GPU: its layers in bfloat16, and the small operators between them fused.

TorchScript's fuser builds kernels with the CUDA libraries that PyTorch brings, so it needs no C compiler.
"""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_flatten, tree_unflatten

from shield_server.model.interface import Model

_ALIGNMENT = 8  # Tensor cores take their quick path only at such widths.
_EACH_STEP = ("imagine", "features", "events", "propose", "rescue", "tail")
_RECOMPILATIONS = 20


class _AlignedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, centred: bool) -> None:
        super().__init__()
        self.out_features = layer.out_features
        self._spare, outputs = -layer.in_features % _ALIGNMENT, -layer.out_features % _ALIGNMENT
        weight, bias = (getattr(layer, "gain", 1) * part for part in (layer.weight, layer.bias))
        if centred:
            weight, bias = weight - weight.mean(0), bias - bias.mean()
        self.weight = F.pad(weight, (0, self._spare, 0, outputs)).bfloat16()
        self.bias = F.pad(bias, (0, outputs)).bfloat16()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(torch.bfloat16)
        outputs = F.linear(F.pad(inputs, (0, self._spare)) if self._spare else inputs, self.weight, self.bias)
        return outputs[..., : self.out_features] if self.out_features % _ALIGNMENT else outputs


class _CentredNorm(nn.Module):
    """A layer norm of inputs whose mean is 0. PyTorch's own is slow on narrow rows, and cannot fuse."""

    def __init__(self, layer: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self._eps, self._width = layer.weight, layer.bias, layer.eps, len(layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True, dtype=torch.float32)
        return inputs * (length * length / self._width + self._eps).rsqrt() * self.weight + self.bias


class _Fused:
    """A method, traced at its first call."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._traced: Callable[..., Any] | None = None

    def _flat(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, self._layout = tree_flatten(self._method(*inputs))
        return tuple(outputs)

    def __call__(self, *inputs: Tensor) -> Any:
        if self._traced is None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._traced = torch.jit.trace(self._flat, inputs, check_trace=False)
        # By default the fuser would compile again for each of the first few batch sizes.
        usual = torch.jit.set_fusion_strategy([("DYNAMIC", _RECOMPILATIONS)])
        try:
            return tree_unflatten(self._traced(*inputs), self._layout)
        finally:
            torch.jit.set_fusion_strategy(usual)


def fused(model: Model, device: torch.device, bfloat16: bool) -> Model:
    model = deepcopy(model).to(device).requires_grad_(False)
    for parent in list(model.modules()) if bfloat16 else ():
        layers = list(parent.named_children())
        for (name, layer), (next_name, following) in zip(layers, [*layers[1:], ("", None)], strict=False):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, _AlignedLinear(layer, isinstance(following, nn.LayerNorm)))
                if isinstance(following, nn.LayerNorm):
                    setattr(parent, next_name, _CentredNorm(following))
    for name in _EACH_STEP:
        setattr(model, name, _Fused(getattr(model, name)))
    return model
