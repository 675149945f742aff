"""A module run by PyTorch in float32, operator by operator. The faster forms are tested against it."""

import numpy as np
import torch
from torch import nn


class EagerProgram:
    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self._module, self._device = module.to(device), device

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            outputs = self._module(*(torch.from_numpy(part).to(self._device) for part in inputs))
        return outputs.float().cpu().numpy()
