"""A run's record of its episodes and losses, as JSON lines and for TensorBoard."""

import json
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

METRICS = "metrics.jsonl"
Entry = dict[str, float]


class Journal:
    def __init__(self, folder: Path, step: int, length: int) -> None:
        """Whatever a killed run wrote after `step`, when the file had `length` bytes, is dropped."""
        self._file = (folder / METRICS).open("ab")
        self._file.truncate(min(length, self.length))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1 if step else 0)

    @property
    def length(self) -> int:
        return self._file.seek(0, 2)

    def write(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._file.write(json.dumps(entry).encode() + b"\n")
            for name in entry.keys() - {"step"}:
                self._board.add_scalar(name, entry[name], entry["step"])
        self._file.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()


def read_episodes(folder: Path) -> list[Entry]:
    return [entry for entry in _read(folder) if "return" in entry]


def read_losses(folder: Path) -> list[Entry]:
    return [entry for entry in _read(folder) if "return" not in entry]


def _read(folder: Path) -> list[Entry]:
    return [json.loads(line) for line in (folder / METRICS).read_bytes().split(b"\n")[:-1]]
