"""Taking episodes from clients, for a learner in another process."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from shield_client.errors import NoModelYet, ShieldError, UploadRefused, UsageError
from shield_client.interface import Decision, Description, Query, Shield
from shield_client.recording.folder import INDEX, EpisodeFolder
from shield_client.recording.segment import Segment

NO_MODEL = "none"
_BLOCK_BYTES = 4096  # what even the smallest file takes on a disk


class Inbox:
    """Stores one episode at a time, away from the thread that answers requests."""

    def __init__(self, path: Path, spaces: Description, megabytes: int) -> None:
        self._folder = EpisodeFolder.create(path, spaces.observation_space, spaces.action_space)
        self._megabytes, self._used = megabytes, self._measure()
        self._worker = ThreadPoolExecutor(1, "uploads")

    async def take(self, form: Any) -> None:
        await asyncio.wrap_future(self._worker.submit(self._store, form))

    def _measure(self) -> int:
        return sum(max(file.stat().st_size, _BLOCK_BYTES) for file in self._folder.files())

    def _store(self, form: Any) -> None:
        if self._used >= self._megabytes * 10**6:
            self._used = self._measure()  # Someone may have made room.
        if self._used >= self._megabytes * 10**6:
            raise UploadRefused(f"the uploaded episodes have reached the limit of {self._megabytes} MB")
        folder = self._folder
        written = folder.add(Segment.from_wire(form, folder.observation_space, folder.action_space))
        self._used += max(written, _BLOCK_BYTES)


class Unfitted(Shield):
    """Stands in for the learner's first bundle. It approves nothing."""

    def __init__(self, recording: EpisodeFolder) -> None:
        self._recording = recording

    @classmethod
    def before(cls, bundle: Path, uploads: Path | None) -> "Unfitted | None":
        """None unless there is no bundle yet, and a learner may make one."""
        if uploads is None or any(bundle.glob("manifest.json")):
            return None
        if not (uploads / INDEX).exists():
            raise UsageError(
                f"there is no bundle at {bundle}; to start without one, run `dreamshield learn` first"
            )
        return cls(EpisodeFolder.open(uploads))

    def describe(self) -> Description:
        return Description(
            self._recording.observation_space, self._recording.action_space, {}, False, NO_MODEL
        )

    def check_batch(self, queries: Sequence[Query]) -> list[Decision | ShieldError]:
        return [NoModelYet("the learner has not published a bundle yet")] * len(queries)
