"""A module run by PyTorch: operator by operator, or on a GPU as a recorded CUDA graph."""

import threading
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class EagerProgram:
    def __init__(self, module: nn.Module, device: torch.device, bfloat16: bool) -> None:
        self._module, self._device, self._bfloat16 = module.to(device), device, bfloat16

    def _forward(self, inputs: list[Tensor]) -> Tensor:
        with torch.no_grad(), torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            return self._module(*inputs).float()

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return self._forward([torch.from_numpy(part).to(self._device) for part in inputs]).cpu().numpy()


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    inputs: list[Tensor]
    output: Tensor


class GraphedProgram(EagerProgram):
    """Rows are padded to a power of two, so that a few recordings serve every batch."""

    def __init__(self, module: nn.Module, device: torch.device, bfloat16: bool) -> None:
        super().__init__(module, device, bfloat16)
        self._recordings: dict[int, _Recording] = {}
        self._lock = threading.Lock()
        # Replays never overlap and each output is read at once, so the recordings can share memory.
        self._pool = torch.cuda.graph_pool_handle()

    def _record(self, example: tuple[np.ndarray, ...], rows: int) -> _Recording:
        inputs = [torch.from_numpy(part[:1].repeat(rows, 0)).to(self._device) for part in example]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # Libraries set themselves up on first use, which cannot be recorded.
            for _ in range(3):
                self._forward(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            output = self._forward(inputs)
        return _Recording(graph, inputs, output)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        rows = len(inputs[0])
        padded = 1 << (rows - 1).bit_length()
        with self._lock, torch.cuda.device(self._device):
            if padded not in self._recordings:
                self._recordings[padded] = self._record(inputs, padded)
            recording = self._recordings[padded]
            for static, part in zip(recording.inputs, inputs, strict=True):
                static[:rows].copy_(torch.from_numpy(part), non_blocking=True)
            recording.graph.replay()
            return recording.output[:rows].cpu().numpy()  # the only synchronisation
