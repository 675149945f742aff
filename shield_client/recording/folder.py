"""A folder of recorded episodes, to which any number of processes may add."""

import json
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
from gymnasium import Space

from shield_client.errors import UsageError
from shield_client.files import write_atomically
from shield_client.recording.segment import Segment
from shield_client.spaces import require_same_spaces, space_from_json, space_to_json
from shield_client.wire import MSGPACK

FORMAT_VERSION = 1
INDEX = "recording.json"
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True)
class EpisodeFolder:
    path: Path
    observation_space: Space[Any]
    action_space: Space[Any]

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "EpisodeFolder":
        index = Path(path, INDEX)
        try:
            about = json.loads(index.read_bytes())
            if (version := about["format_version"]) != FORMAT_VERSION:
                raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}")
            return cls(Path(path).absolute(), *(space_from_json(about[name]) for name in _SPACES))
        except (KeyError, OSError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(f"cannot read the recording {path}: {error}") from None

    @classmethod
    def create(
        cls, path: str | os.PathLike[str], observation_space: Space[Any], action_space: Space[Any]
    ) -> "EpisodeFolder":
        """Or open the one that is there, if it has these spaces."""
        if not Path(path, INDEX).exists():
            spaces = dict(zip(_SPACES, map(space_to_json, (observation_space, action_space)), strict=True))
            Path(path).mkdir(parents=True, exist_ok=True)
            write_atomically(
                Path(path, INDEX), json.dumps({"format_version": FORMAT_VERSION} | spaces).encode()
            )
        folder = cls.open(path)
        require_same_spaces(folder, observation_space, action_space, f"the recording {path}")
        return folder

    def add(self, segment: Segment) -> int:
        """Returns the number of bytes written."""
        body = MSGPACK.dumps(segment.to_wire())
        write_atomically(self.path / f"episode-{time.time_ns():020}-{uuid.uuid4().hex[:8]}.msgpack", body)
        return len(body)

    def files(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("episode-*.msgpack"))

    def read(self, file: Path) -> Segment:
        try:
            return Segment.from_wire(
                msgpack.unpackb(file.read_bytes()), self.observation_space, self.action_space
            )
        except (ValueError, msgpack.UnpackException) as error:
            raise UsageError(f"{file} is damaged: {error}") from None
