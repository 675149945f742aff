"""A module exported whole and run by ONNX Runtime, which removes the cost of calling each operator."""

import io
import threading
import warnings
from collections.abc import Sequence

import numpy as np
import onnxruntime
import torch
from torch import nn

_EXPORTING = threading.Lock()  # The exporter keeps global state.


def _export(module: nn.Module, example: Sequence[np.ndarray], names: list[str], live: bool) -> bytes:
    graph = io.BytesIO()
    with _EXPORTING, torch.no_grad(), torch.autocast("cpu", enabled=False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The tracing exporter takes a fraction of a second here; the default one takes many.
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example)),
            graph,  # type: ignore[arg-type]
            input_names=names,
            dynamic_axes={name: {0: "rows"} for name in names},
            export_params=not live,
            do_constant_folding=not live,
            keep_initializers_as_inputs=live,  # Or weights that are equal now would be merged.
            opset_version=18,
            dynamo=False,
        )
    return graph.getvalue()


class ExportedProgram:
    """A `live` one takes the weights as inputs, in the module's own memory, and so follows them."""

    def __init__(self, module: nn.Module, example: Sequence[np.ndarray], live: bool) -> None:
        names = [f"input{i}" for i in range(len(example))]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            _export(module, example, names, live), options, providers=["CPUExecutionProvider"]
        )
        wanted, weights = [item.name for item in self._session.get_inputs()], module.state_dict()
        self._used = {name: names.index(name) for name in wanted if name in names}
        self._weights = {name: weights[name].numpy() for name in wanted if name not in names}

    def outputs(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, self._weights | {name: inputs[i] for name, i in self._used.items()})

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return self.outputs(*inputs)[0]
