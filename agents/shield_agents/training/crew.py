"""Several environments stepped together, so that their decisions are made in one batch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from shield_agents.collect import Scribe
from shield_agents.episodes import Episode, Run
from shield_agents.replay import Replay
from shield_agents.training.trainee import Sight
from shield_client.rules import RuleSet
from shield_server.model.observations import Observation


class Crew:
    """An episode enters the replay for good when it ends. Its seed follows from its number."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]], rules: RuleSet, seed: Sequence[int]) -> None:
        self._envs, self._rules, self._seed = envs, rules, seed
        self.scribe = Scribe(envs[0].observation_space, envs[0].action_space)
        self.replay, self.numbers = Replay(), list(range(len(envs)))
        self.runs = [self._start(index) for index in range(len(envs))]
        self._rows = [Replay() for _ in envs]

    def sight(self) -> Sight:
        packed = (self.scribe.pack(run.arrival.observation) for run in self.runs)
        return Sight(
            Observation(*map(np.array, zip(*packed, strict=True))),
            np.array([run.arrival.first for run in self.runs]),
            np.array([rows["executed"][-1] if len(rows) else self.scribe.nothing for rows in self._rows]),
            np.array([run.automata for run in self.runs]),
        )

    def random_actions(self) -> np.ndarray:
        space = self.scribe.actions.space
        space.seed(np.random.randint(2**31))
        return np.array([self.scribe.actions.encode(space.sample()) for _ in self.runs])

    def step(self, proposed: np.ndarray, executed: np.ndarray) -> list[Episode]:
        """Returns the episodes that ended."""
        ended = (self._step(index, *pair) for index, pair in enumerate(zip(proposed, executed, strict=True)))
        return [episode for episode in ended if episode.complete]

    def experience(self) -> AbstractContextManager[Replay]:
        """The replay with the episodes under way, so that a violation teaches before its episode ends."""
        unfinished = [(deepcopy(rows), run) for rows, run in zip(self._rows, self.runs, strict=True) if rows]
        for rows, run in unfinished:
            self.scribe.write(rows, run.arrival)
        return self.replay.including(rows for rows, _ in unfinished)

    def state(self) -> dict[str, Any]:
        """An environment cannot be saved, but its seed and its actions lead back to where it was."""
        actions: list[Any] = [
            [rows["proposed"], rows["executed"]] if len(rows) else [[], []] for rows in self._rows
        ]
        return {"replay": self.replay.state(), "numbers": self.numbers, "actions": actions}

    def restore(self, state: dict[str, Any]) -> None:
        self.replay, self.numbers = Replay.from_state(state["replay"]), state["numbers"]
        for index, actions in enumerate(state["actions"]):
            self.runs[index], self._rows[index] = self._start(index), Replay()
            for pair in zip(*actions, strict=True):
                if self._step(index, *pair).complete:  # only where the seed does not fix the episode
                    break

    def _start(self, index: int) -> Run:
        seed = np.random.default_rng([*self._seed, self.numbers[index]]).integers(2**29)
        return Run(self._envs[index], self._rules, 4 * int(seed))  # not one of the seeds of `evaluate`

    def _step(self, index: int, proposed: np.ndarray, executed: np.ndarray) -> Episode:
        run, rows = self.runs[index], self._rows[index]
        self.scribe.write(rows, run.arrival, proposed=proposed, executed=executed)
        run.step(self.scribe.actions.decode(executed), not np.array_equal(proposed, executed))
        if run.so_far.complete:
            self.scribe.write(rows, run.arrival)
            self.replay.extend(rows)
            self.numbers[index] = max(self.numbers) + 1
            self.runs[index], self._rows[index] = self._start(index), Replay()
        return run.so_far
