"""Taking up a new bundle without a restart."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shield_client.errors import ShieldError
from shield_client.interface import Shield
from shield_client.spaces import require_same_spaces
from shield_server.service import logs
from shield_server.service.metrics import Metrics

_POLL_SECONDS = 0.5


class Served:
    """The shield at a path. It is replaced only by one that has loaded whole and fits the same spaces."""

    def __init__(
        self, path: Path, load: Callable[[Path], Shield], metrics: Metrics, first: Shield | None = None
    ) -> None:
        """`first` is served until a bundle appears."""
        self._path = path
        self._load = load
        self._metrics = metrics
        self._tried = frozenset() if first else _fingerprint(path)
        self._adopt(first or load(path))

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._watch, args=(stop,), name="reloads", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _watch(self, stop: threading.Event) -> None:
        previous = self._tried
        while not stop.wait(_POLL_SECONDS):
            current = _fingerprint(self._path)
            # Files that are still changing are being copied: wait until two looks agree.
            if current == previous and current != self._tried:
                self._tried = current
                self._reload()
            previous = current

    def _reload(self) -> None:
        old = self.description
        try:
            shield = self._load(self._path)
            require_same_spaces(shield.describe(), old.observation_space, old.action_space)
        except Exception as error:  # Whatever is wrong with the new bundle, the old one goes on serving.
            self._metrics.reloads.labels("refused").inc()
            trace = None if isinstance(error, ShieldError | OSError) else error
            logs.error("reload_refused", f"keeping the bundle in use: {error}", trace=trace, model=old.model)
            return
        self._adopt(shield)
        self._metrics.reloads.labels("loaded").inc()
        logs.info("reloaded", "serving a new bundle", model=self.description.model, previous=old.model)

    def _adopt(self, shield: Shield) -> None:
        self.description = shield.describe()
        self._metrics.model.info({"model": self.description.model})
        # Last, so that whoever gets a decision from the new shield also finds it described.
        # A running check keeps its own reference, so the old shield is freed when that check ends.
        self.shield = shield


def _fingerprint(path: Path) -> frozenset[tuple[str, int, int, int]]:
    """Changes when a file is written or replaced, or a link is repointed.

    The bundle's hash would not do: it is the same before and after damaged weights are repaired.
    """
    try:
        files = {entry.name: entry.stat() for entry in path.iterdir() if entry.is_file()}
    except OSError:
        return frozenset()
    return frozenset((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in files.items())
