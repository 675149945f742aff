"""Ways to run a PyTorch module fast. Each is generated from the module, and maps arrays to one array.

Every input and the output have one row per item on their first axis, and rows do not affect each other.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from shield_client.errors import UsageError
from shield_server.model.interface import Model
from shield_server.runtime.eager import EagerProgram
from shield_server.runtime.graphs import GraphedProgram
from shield_server.runtime.lowering import lowered
from shield_server.runtime.sharing import Program, in_chunks

_MOST_ROWS = 2**14
_READY_ROWS = 512  # One decision's traces, at most.
_CACHED_ROWS = 128  # The float32 activations of this many traces stay in a CPU's cache.


def choose_device(name: str | None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise UsageError(f"device must be cpu, cuda or cuda:N, got {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device {name} is not available")
    return torch.device(str(name))


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Runtime:
    kind: Literal["float32", "onnx", "packed", "live", "live-bfloat16", "cuda", "live-cuda"] = "float32"
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    threads: int = 1

    @classmethod
    def fastest(cls, model: Model, device: torch.device, threads: int | None = None) -> "Runtime":
        if threads is not None and not (type(threads) is int and 1 <= threads <= 1024):
            raise UsageError(f"threads must be a whole number from 1 to 1024, got {threads!r}")
        if not model.exportable:
            return cls("float32", device)
        if device.type == "cuda":
            return cls("cuda", device)
        threads = threads or torch.get_num_threads()
        return cls("packed" if model.large and has_bfloat16(device) else "onnx", device, threads)

    @classmethod
    def live(cls, model: Model, device: torch.device) -> "Runtime":
        """For a model in training. It reads the weights at each call, where the others copy them."""
        if device.type == "cuda":
            return cls("live-cuda", device)
        threads = torch.get_num_threads()
        return cls("live-bfloat16" if model.large and has_bfloat16(device) else "live", device, threads)

    def prepare(self, model: Model) -> Model:
        """The form of `model` from which to build the modules to compile."""
        if self.kind in ("packed", "cuda") and has_bfloat16(self.device):
            return lowered(model, self.device)
        return model

    def place(self, array: np.ndarray) -> Any:
        """`array` where the programs run. They take it in either form."""
        if self.kind in ("cuda", "live-cuda"):
            return torch.from_numpy(array).to(self.device, non_blocking=True)
        return array

    def compile(self, module: nn.Module, *example: np.ndarray) -> Program:
        if self.kind in ("cuda", "live-cuda"):
            live, inputs = self.kind == "live-cuda", list(map(self.place, example))
            autocast, ready = live and has_bfloat16(self.device), 0 if live else _READY_ROWS
            return in_chunks(GraphedProgram(module, inputs, autocast, ready), _MOST_ROWS)
        if self.kind == "float32":
            return in_chunks(EagerProgram(module, self.device), _MOST_ROWS)
        if self.kind in ("onnx", "live"):
            from shield_server.runtime.exported import ExportedProgram

            exported = ExportedProgram(module, example, live=self.kind == "live")
            return in_chunks(exported, _CACHED_ROWS, self.threads - 1)
        program = EagerProgram(module, self.device, bfloat16=True)
        return in_chunks(program, 2 * _CACHED_ROWS, self.threads, caller_works=False)
