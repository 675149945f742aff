"""Reading logs of any kind into a replay."""

import os
from collections.abc import Sequence
from pathlib import Path

from shield_agents.collect import Scribe
from shield_agents.logs import datasets, tables
from shield_agents.logs.log import Log, Reading
from shield_agents.replay import Replay
from shield_client.errors import UsageError
from shield_client.recording.folder import INDEX, EpisodeFolder
from shield_client.spaces import HasSpaces, require_same_spaces


def read_logs(paths: Sequence[str | os.PathLike[str]], reading: Reading) -> tuple[HasSpaces, Replay]:
    sources = [Path(path) for path in paths]
    files = [path for path in sources if not path.is_dir()]
    logs = {str(path): _read_folder(path, reading) for path in sources if path.is_dir()}
    if files:
        logs[str(files[0])] = tables.read(files, reading)
    if not logs:
        raise UsageError("give at least one file or folder of logs")
    spaces, replay = reading.spaces or next(iter(logs.values())), Replay()
    scribe = Scribe(spaces.observation_space, spaces.action_space)
    for name, log in logs.items():
        require_same_spaces(log, spaces.observation_space, spaces.action_space, name)
        for segment in log.segments:
            scribe.transcribe(replay, segment)
    if not len(replay):
        raise UsageError(f"{sources[0]} holds no episode of two steps or more")
    return spaces, replay


def _read_folder(path: Path, reading: Reading) -> Log:
    if (path / INDEX).exists():
        folder = EpisodeFolder.open(path)
        return Log(folder.observation_space, folder.action_space, map(folder.read, folder.files()))
    if datasets.is_minari(path):
        return datasets.read(path, reading)
    raise UsageError(f"{path} is neither a recording nor a Minari dataset; name CSV files one by one")
