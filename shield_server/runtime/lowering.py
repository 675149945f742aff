"""A copy of a model with its matrices in bfloat16, laid out once for the device's own kernels."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shield_server.model.interface import Model

_USUAL_ROWS = 256
_ALIGNMENT = 8  # Tensor cores take their quick path only at such widths.


def _narrowed(inputs: Tensor) -> Tensor:
    return inputs if inputs.dtype is torch.bfloat16 else inputs.bfloat16()


class _PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.out_features, self._product = len(bias), torch.ops.mkldnn._linear_pointwise.default
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS), bias

    def forward(self, inputs: Tensor) -> Tensor:
        return self._product(_narrowed(inputs), self.weight, self.bias, "none", [], "")


class _AlignedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.out_features = len(bias)
        outputs, self._spare = (-width % _ALIGNMENT for width in weight.shape)
        self.weight, self.bias = F.pad(weight, (0, self._spare, 0, outputs)), F.pad(bias, (0, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = _narrowed(inputs)
        outputs = F.linear(F.pad(inputs, (0, self._spare)) if self._spare else inputs, self.weight, self.bias)
        return outputs[..., : self.out_features]


def lowered(model: Model, device: torch.device) -> Model:
    model = deepcopy(model).to(device).requires_grad_(False)
    linear = _AlignedLinear if device.type == "cuda" else _PackedLinear
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                parts = (getattr(layer, "gain", 1) * part for part in (layer.weight, layer.bias))
                setattr(parent, name, linear(*map(_narrowed, parts)))
            elif isinstance(layer, nn.SiLU):
                layer.inplace = True
            elif isinstance(layer, nn.LayerNorm) and device.type == "cuda":
                layer.bfloat16()  # CUDA's kernel takes no mixed precisions.
    return model
