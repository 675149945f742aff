"""A module run by PyTorch, operator by operator. The faster forms are tested against its float32."""

import numpy as np
import torch
from torch import nn


class EagerProgram:
    def __init__(self, module: nn.Module, device: torch.device, bfloat16: bool = False) -> None:
        self._module, self._device, self._bfloat16 = module.to(device), device, bfloat16

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16),
        ):
            outputs = self._module(*(torch.from_numpy(part).to(self._device) for part in inputs))
        return outputs.float().cpu().numpy()
