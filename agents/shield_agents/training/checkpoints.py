"""A run's checkpoints: one file for each process, named by the step."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from shield_agents.learning import team
from shield_agents.storage import load_state, save_state


def _path(folder: Path, step: int) -> Path:
    return folder / f"checkpoint-{step}-{team.rank()}.safetensors"


def _steps(folder: Path) -> set[int]:
    names = (re.fullmatch(rf"checkpoint-(\d+)-{team.rank()}\.safetensors", p.name) for p in folder.glob("*"))
    return {int(name[1]) for name in names if name}


def save_checkpoint(folder: Path, step: int, state: dict[str, Any]) -> None:
    """Older ones go only once every process has the new one."""
    save_state(_path(folder, step), "checkpoint", state)
    team.gather(None)
    for old in _steps(folder) - {step}:
        _path(folder, old).unlink()
    for torn in folder.glob(f".checkpoint-*-{team.rank()}.safetensors.*.partial"):
        torn.unlink()


def load_checkpoint(folder: Path, only: Collection[str] | None = None) -> dict[str, Any] | None:
    """The latest that every process has."""
    common = set.intersection(*team.gather(_steps(folder)))
    return load_state(_path(folder, max(common)), "checkpoint", only) if common else None
