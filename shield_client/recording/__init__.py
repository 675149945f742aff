"""Recorded episodes: their format, the folder that keeps them, and the wrapper that writes them."""

from shield_client.recording.folder import EpisodeFolder
from shield_client.recording.segment import Moment, Segment
from shield_client.recording.wrapper import RecordWrapper

__all__ = ["EpisodeFolder", "Moment", "RecordWrapper", "Segment"]
