"""CUDA graphs. A replay launches all of a function's kernels at once, where Python would take far longer.

A recorded function must not read a tensor's values on the host, nor copy from there.
"""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_RECORDING = threading.RLock()  # A process can record only one graph at a time.
_FEWEST_ROWS = 16
_WARM_UPS = 3  # Libraries set themselves up in the first calls, which cannot be recorded.


class _Recording:
    """Those that share a `pool` of memory must not overlap, and each one's output must be read at once."""

    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], pool: Any) -> None:
        self.inputs = inputs
        self.graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        with _RECORDING, torch.cuda.device(self.inputs[0].device):
            gc.disable()  # Freeing an old graph would spoil this one.
            torch.clear_autocast_cache()  # Or the graph would keep today's casts of the weights.
            try:
                with torch.cuda.graph(self.graph, pool, torch.cuda.Stream(), "thread_local"):
                    self.output = function(*inputs)
            finally:
                torch.clear_autocast_cache()
                if collecting:
                    gc.enable()


class GraphedProgram:
    """Rows are padded to a power of two, so that a few recordings serve every batch.

    Those for up to `ready_rows` are made at once, since making one would delay a decision.
    """

    def __init__(self, module: nn.Module, example: Sequence[Tensor], autocast: bool, ready_rows: int) -> None:
        self._module, self._example, self._autocast = module.to(example[0].device), example, autocast
        self._recordings: dict[int, _Recording] = {}
        self._lock, self._pool = threading.Lock(), torch.cuda.graph_pool_handle()
        for rows in range(ready_rows, 0, -_FEWEST_ROWS):
            self._recording(rows)

    def _forward(self, *inputs: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, enabled=self._autocast):
            return self._module(*inputs).float()

    def _recording(self, rows: int) -> _Recording:
        padded = max(1 << (rows - 1).bit_length(), _FEWEST_ROWS)
        if padded not in self._recordings:
            inputs = [part[:1].repeat_interleave(padded, 0) for part in self._example]
            with _RECORDING:
                for _ in range(_WARM_UPS):
                    self._forward(*inputs)
                self._recordings[padded] = _Recording(self._forward, inputs, self._pool)
        return self._recordings[padded]

    def __call__(self, *inputs: np.ndarray | Tensor) -> np.ndarray:
        rows = len(inputs[0])
        with self._lock:
            recording = self._recording(rows)
            for static, part in zip(recording.inputs, inputs, strict=True):
                static[:rows].copy_(torch.as_tensor(part), non_blocking=True)
            recording.graph.replay()
            return recording.output[:rows].cpu().numpy()  # the only synchronisation
