"""A fitted shield on disk: `manifest.json` and the safetensors file that it names.

The weights' file is named by its checksum and written first. Replacing the manifest then switches from the
old bundle to the new in one step, so a reader or a crash finds one or the other, whole.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from shield_client.errors import UsageError
from shield_client.files import write_atomically
from shield_server.check.settings import CheckSettings
from shield_server.model.neural import Blueprint, NeuralModel

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_WEIGHTS = "weights-*.safetensors"
_MAX_MANIFEST_BYTES = 64 * 2**20

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Bundle:
    model: NeuralModel
    settings: CheckSettings
    hash: str
    figures: dict[str, Any]
    """What `fit` measured."""


def _hash(manifest: dict[str, Any]) -> str:
    """Covers all that decides an answer, the weights' checksum included."""
    deciding = {key: value for key, value in manifest.items() if key not in ("hash", "figures")}
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:16]


def _weights_name(checksum: str) -> str:
    return _WEIGHTS.replace("*", f"{int(checksum[:16], 16):016x}")


def require_writable(path: PathLike) -> None:
    """Refuse, before any work is done, a path that a bundle could not or must not be written to."""
    folder = Path(path).absolute()
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write a bundle to {path}: {nearest} is not a writable folder")
    if (folder / MANIFEST).exists() and not any(folder.glob(_WEIGHTS)):
        raise UsageError(f"cannot write a bundle to {path}: it holds another program's {MANIFEST}")


def _require_finite(model: NeuralModel) -> None:
    for name, weight in model.state_dict().items():
        if not weight.isfinite().all():
            raise UsageError(f"the model is unusable: its weight {name} is not finite")


def save_bundle(
    path: PathLike, model: NeuralModel, settings: CheckSettings, figures: dict[str, Any] | None = None
) -> str:
    """Write a bundle, replacing any that is there. Returns its hash."""
    require_writable(path)
    _require_finite(model)
    folder = Path(path)
    weights = safetensors.torch.save(
        {name: t.detach().cpu().contiguous() for name, t in model.state_dict().items()}
    )
    checksum = hashlib.sha256(weights).hexdigest()
    manifest: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        **model.blueprint.to_json(),
        "settings": asdict(settings),
        "weights_sha256": checksum,
        "figures": figures or {},
    }
    manifest["hash"] = _hash(manifest)
    text = json.dumps(manifest, indent=1, allow_nan=False)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / _weights_name(checksum), weights)
    write_atomically(folder / MANIFEST, text.encode())
    for old in folder.glob(_WEIGHTS):
        if old.name != _weights_name(checksum):
            old.unlink(missing_ok=True)
    return manifest["hash"]


def _read_manifest(path: PathLike) -> dict[str, Any]:
    file = Path(path) / MANIFEST
    if not file.is_file():
        raise UsageError(f"{path} is not a shield bundle: it has no {MANIFEST}")
    if file.stat().st_size > _MAX_MANIFEST_BYTES:
        raise UsageError(f"{file} is over the limit of {_MAX_MANIFEST_BYTES} bytes")
    try:
        manifest = json.loads(file.read_bytes())
        version, stated = manifest["format_version"], manifest["hash"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{file} is damaged: {error!r}") from None
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}")
    if stated != _hash(manifest):
        raise UsageError(f"{file} was changed or damaged: its checksum does not match")
    return manifest


def bundle_hash(path: PathLike) -> str:
    """The hash that decisions report, without loading the weights."""
    return _read_manifest(path)["hash"]


def _read_weights(path: PathLike) -> tuple[dict[str, Any], bytes]:
    manifest = _read_manifest(path)
    file = Path(path) / _weights_name(manifest["weights_sha256"])
    try:
        weights = file.read_bytes()
    except FileNotFoundError:
        if bundle_hash(path) != manifest["hash"]:  # A new bundle was saved between the two reads.
            return _read_weights(path)
        raise UsageError(f"{file} is missing") from None
    if hashlib.sha256(weights).hexdigest() != manifest["weights_sha256"]:
        raise UsageError(f"{file} is damaged: its checksum does not match")
    return manifest, weights


def load_bundle(path: PathLike) -> Bundle:
    try:
        manifest, weights = _read_weights(path)
        blueprint = Blueprint.from_json(manifest)
        with torch.random.fork_rng(devices=[]):  # Building layers draws from the generator that agents use.
            model = NeuralModel(blueprint)
        model.load_state_dict(safetensors.torch.load(weights))
        settings = CheckSettings(**manifest["settings"])
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise UsageError(f"{path} is damaged: {error!r}") from None
    _require_finite(model)
    return Bundle(model, settings, manifest["hash"], manifest.get("figures", {}))
