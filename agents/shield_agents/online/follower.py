"""The learner: it follows a folder of episodes, and publishes a bundle after each spell of learning."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from shield_agents import findings, preparation, spells
from shield_agents.agent import seeded
from shield_agents.budget import Budget
from shield_agents.collect import Scribe
from shield_agents.learning.learner import Learner
from shield_agents.online.terms import FIRST_SPELL, opening_settings
from shield_agents.replay import Replay, replay_path
from shield_client.errors import UsageError
from shield_client.recording import EpisodeFolder
from shield_client.rules import RuleSet
from shield_server.bundle import MANIFEST, load_bundle, save_bundle
from shield_server.model.neural import NeuralModel
from shield_server.model.readings import Normalisation
from shield_server.model.sizes import choose_size
from shield_server.runtime import choose_device

_KEPT_STEPS = 100_000
_FEWEST_VIOLATIONS = 3
_ENOUGH_EVIDENCE = 10_000  # steps × violations
_NEWS = 0.05
"""The data must grow by this share before another spell."""
_OUTGROWN = 5.0
_POLL_SECONDS, _SPELL_SECONDS = 0.1, 600

logger = logging.getLogger("dreamshield")


class Memory:
    """The latest episodes. Those with a violation are kept apart, or a working shield would erase them."""

    def __init__(self, folder: EpisodeFolder, rules: RuleSet, lessons: Replay) -> None:
        self._folder, self._rules = folder, rules
        self._scribe = Scribe(folder.observation_space, folder.action_space)
        self._lessons, self._rest, self._read = lessons, Replay(), set[Path]()
        self.arrived = 0

    def catch_up(self) -> None:
        for file in self._folder.files():
            if file not in self._read:
                self._read.add(file)
                self._add(file)

    def _add(self, file: Path) -> None:
        episode = Replay()
        try:
            self._scribe.transcribe(episode, self._folder.read(file))
        except (OSError, UsageError) as error:
            logger.error("Skipping an episode: %s", error)
            return
        kept = self._lessons if episode.follow(self._rules)[2].any() else self._rest
        kept.extend(episode)
        self.arrived += len(episode)
        if len(kept) > _KEPT_STEPS:
            kept.trim(int(0.9 * _KEPT_STEPS))

    def enough(self) -> Replay | None:
        """All of it, once there is enough to learn from."""
        violations = self._lessons.follow(self._rules)[2].any(1).sum() if len(self._lessons) else 0
        steps = len(self._lessons) + len(self._rest)
        if (
            violations < _FEWEST_VIOLATIONS
            or steps < spells.MIN_STEPS
            or steps * violations < _ENOUGH_EVIDENCE
        ):
            return None
        replay = Replay()
        for part in filter(len, (self._lessons, self._rest)):
            replay.extend(part)
        return replay


def follow(
    folder: EpisodeFolder,
    rules: RuleSet,
    out: str | os.PathLike[str],
    *,
    seed: int = 0,
    device: str | None = None,
    bundles: int | None = None,
    published: Callable[[str, int], None] = lambda model, steps: None,
    **settings: Any,
) -> None:
    """Run for ever, or until so many `bundles` are published. A second learner waits for the first to end."""
    out, where = Path(out), choose_device(device)
    with FileLock(folder.path / "learner.lock"), seeded(seed):
        checking = opening_settings(folder, rules, out, settings)
        model = load_bundle(out).model if (out / MANIFEST).exists() else None
        memory = Memory(
            folder, rules, Replay.load(replay_path(out)) if replay_path(out).exists() else Replay()
        )
        size = (
            model.blueprint.size
            if model
            else choose_size(None, Scribe(folder.observation_space, folder.action_space).observations)
        )
        learner, studied, count = None, 0, 0
        while count != bundles:
            memory.catch_up()
            if memory.arrived <= (1 + _NEWS) * studied or not (replay := memory.enough()):
                time.sleep(_POLL_SECONDS)
                continue
            findings.require_known_atoms(rules, replay)
            (folder.path / FIRST_SPELL).touch()
            with preparation.threads_for(size):
                rounds = 1
                if model is None or _outgrown(model, replay):
                    model, rounds = (
                        NeuralModel(preparation.blueprint(folder, rules, size, replay)),
                        spells.ROUNDS,
                    )
                if learner is None or learner.model is not model:
                    learner = Learner(model, spells.imitated(replay["advised"].any()), where, seed)
                    learner.backup_updates = int(
                        rounds == 1
                    )  # A trained backup must not start from the clone.
                budget = Budget(_SPELL_SECONDS * rounds, False)
                for _ in range(rounds):
                    spells.learn(
                        learner, replay, budget, min(2 * len(replay), spells.DEFAULT_STEPS), 1 / rounds, ""
                    )
            studied, count = memory.arrived, count + 1
            published(save_bundle(out, model, checking, {"steps": len(replay)}), len(replay))


def _outgrown(model: NeuralModel, replay: Replay) -> bool:
    """Whether the readings now vary so much more that the model's units no longer suit them."""
    then = model.blueprint.normalisation
    now = Normalisation.of(replay["vector"], replay["first"], then.scans)
    return bool((np.array(now.scale) > _OUTGROWN * np.array(then.scale)).any())
