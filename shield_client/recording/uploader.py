"""Sending episodes to a server without holding up the control loop."""

import logging
import queue
import threading

from shield_client.errors import ShieldError, ShieldUnavailable
from shield_client.recording.segment import Segment
from shield_client.remote import RemoteShield

_MOST_WAITING = 256
_RETRY_SECONDS = 1.0

logger = logging.getLogger("dreamshield")


class Uploader:
    """Keeps episodes through an outage, up to a limit. Each one that is given up is logged."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._server = RemoteShield(url, api_key=api_key)
        self._waiting: queue.Queue[Segment | None] = queue.Queue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="dreamshield-upload", daemon=True)
        self._thread.start()

    def add(self, segment: Segment) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(segment)
        else:
            logger.error("An episode was not uploaded: %d others are waiting.", _MOST_WAITING)

    def close(self) -> None:
        self._closing.set()
        self._waiting.put(None)
        self._thread.join()
        self._server.close()

    def _work(self) -> None:
        for segment in iter(self._waiting.get, None):
            while not self._send(segment):
                if self._closing.is_set():
                    logger.error("%d episodes were not uploaded.", max(self._waiting.qsize(), 1))
                    return
                self._closing.wait(_RETRY_SECONDS)

    def _send(self, segment: Segment) -> bool:
        """False if it is worth another try."""
        try:
            self._server.upload(segment.to_wire())
        except ShieldUnavailable:
            return False
        except ShieldError as error:
            logger.error("The server refused an episode: %s", error)
        return True
