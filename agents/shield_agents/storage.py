"""Nested state as one safetensors file: arrays and tensors as its data, all else as JSON in its header."""

import json
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from shield_client.errors import UsageError
from shield_client.files import replacing

FORMAT_VERSION = 1


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def save_state(path: Path, kind: str, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": describe(value.detach().cpu().numpy())}
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")  # safetensors garbles any other order
            return {"array": [name, _checksum(arrays[name])]}
        if isinstance(value, dict):  # As pairs, since JSON would turn integer keys into text.
            return {"pairs": [[key, describe(item)] for key, item in value.items()]}
        return list(map(describe, value)) if isinstance(value, list | tuple) else value

    header = {kind: json.dumps(describe(state)), "format_version": str(FORMAT_VERSION)}
    with replacing(path) as partial:
        safetensors.numpy.save_file(arrays, partial, header)


def load_state(path: Path, kind: str, only: Collection[str] | None = None) -> dict[str, Any]:
    """`only` names the top-level keys to read. Tuples come back as lists."""

    def build(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(build, value)) if isinstance(value, list) else value
        if "pairs" in value:
            return {key: build(item) for key, item in value["pairs"]}
        if "tensor" in value:
            return torch.from_numpy(build(value["tensor"]))
        array = file.get_tensor(value["array"][0])
        if _checksum(array) != value["array"][1]:
            raise ValueError("its checksum does not match")
        return array

    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (version := file.metadata()["format_version"]) != str(FORMAT_VERSION):
                raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}")
            pairs = json.loads(file.metadata()[kind])["pairs"]
            return {key: build(item) for key, item in pairs if only is None or key in only}
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise UsageError(f"cannot read the {kind} {path}: {error}") from None
