"""Minari datasets as logs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shield_agents.logs.log import Log, Reading
from shield_client.errors import UsageError
from shield_client.labels import labels_of, read_labels
from shield_client.recording import Moment, Segment


def is_minari(path: Path) -> bool:
    return any((folder / "metadata.json").exists() for folder in (path, path / "data"))


def read(path: Path, reading: Reading) -> Log:
    try:
        from minari.dataset.minari_dataset import MinariDataset
        from minari.dataset.minari_storage import MinariStorage

        data = path / "data" if (path / "data").is_dir() else path
        # Without them Minari would run whatever code the dataset names as its environment.
        if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(data).keys():
            raise ValueError("it does not state its spaces")
        dataset = MinariDataset(data)
    except ImportError as error:
        raise UsageError(
            f'{path} is a Minari dataset ({error}); in a clone, run: pip install ".[minari]"'
        ) from None
    except (AssertionError, KeyError, OSError, ValueError) as error:
        raise UsageError(f"cannot read the Minari dataset {path}: {error}") from None
    segments = (
        Segment(list(_moments(episode, reading)), bool(episode.terminations[-1]))
        for episode in dataset.iterate_episodes()
    )
    return Log(dataset.observation_space, dataset.action_space, segments)


def _at(stacked: Any, step: int) -> Any:
    if isinstance(stacked, Mapping):
        return {key: _at(part, step) for key, part in stacked.items()}
    return tuple(_at(part, step) for part in stacked) if isinstance(stacked, tuple) else stacked[step]


def _moments(episode: Any, reading: Reading) -> Iterator[Moment]:
    atoms, steps = reading.rules.atoms, len(episode)
    columns = {name: np.asarray(part) for name, part in (episode.infos or {}).items() if np.ndim(part) == 1}
    if not (reading.labeller or set(atoms) <= columns.keys()):
        raise UsageError(
            f"the dataset's infos lack {sorted(set(atoms) - columns.keys())[0]!r}; "
            "give an environment whose LabelWrapper can label the observations"
        )
    for step in range(steps + 1):
        observation = _at(episode.observations, step)
        # An info that has no entry for the reset is one shorter than the observations.
        info = {name: part[at] for name, part in columns.items() if (at := step + len(part) - steps - 1) >= 0}
        reward, terminated = (
            (episode.rewards[step - 1], episode.terminations[step - 1]) if step else (0, False)
        )
        if reading.labeller:
            own = labels_of(reading.labeller, observation, reward, bool(terminated), info)
        else:
            own = frozenset(atom for atom in atoms if read_labels({"cost": info.get(atom, 0)}))
        labels = read_labels(info | {"labels": own}) or frozenset()
        yield Moment(observation, labels, float(reward), _at(episode.actions, step) if step < steps else None)
