"""A module exported whole and run by ONNX Runtime, which removes the cost of calling each operator."""

import io
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import torch
from torch import nn

_CHUNK_ROWS = 128  # The activations of this many traces stay in cache.
_EXPORTING = threading.Lock()  # The exporter keeps global state.


def _export(module: nn.Module, example: Sequence[np.ndarray], names: list[str]) -> bytes:
    graph = io.BytesIO()
    with _EXPORTING, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter takes a fraction of a second here; the default one takes many.
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example)),
            graph,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes={name: {0: "rows"} for name in names},
            opset_version=18,
            dynamo=False,
        )
    return graph.getvalue()


class ExportedProgram:
    def __init__(self, module: nn.Module, example: Sequence[np.ndarray], threads: int) -> None:
        names = [f"input{i}" for i in range(len(example))]
        options = onnxruntime.SessionOptions()
        # Threads share out whole chunks and sleep between calls. Spinning ones collapse on a busy machine.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            _export(module, example, names), options, providers=["CPUExecutionProvider"]
        )
        self._used = {item.name: names.index(item.name) for item in self._session.get_inputs()}
        self._map = ThreadPoolExecutor(threads).map if threads > 1 else map

    def _run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._session.run(None, {name: inputs[i] for name, i in self._used.items()})[0]

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        rows = len(inputs[0])
        if rows <= _CHUNK_ROWS:
            return self._run(inputs)
        chunks = (
            [part[start : start + _CHUNK_ROWS] for part in inputs] for start in range(0, rows, _CHUNK_ROWS)
        )
        return np.concatenate(list(self._map(self._run, chunks)))
