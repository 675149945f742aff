"""All that one fit does in the environment. Its shares of the steps, and of the time, are set here."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym

from shield_agents import findings
from shield_agents.agent import Agent
from shield_agents.budget import Budget
from shield_agents.collect import Exploring, Recording, Scribe
from shield_agents.episodes import Episode, Pilot, Shielded, Unshielded, episode_seeds, run_episode
from shield_agents.replay import Replay
from shield_agents.summary import Evaluation, Summary
from shield_client import Shield
from shield_client.rules import RuleSet

Seeds = Iterator[int] | None

_COMPARING, _COLLECTING, _EVALUATING = 0, 1, 3  # streams of seeds; `evaluate` has the fourth
_ENOUGH_VIOLATIONS = 20


class Fieldwork:
    def __init__(
        self,
        env: gym.Env[Any, Any],
        agent: Any,
        backup: Any,
        rules: RuleSet,
        steps: int,
        budget: Budget,
        seed: int,
    ) -> None:
        self._env, self._rules, self._allowed, self._budget = env, rules, steps, budget
        self.scribe = Scribe(env.observation_space, env.action_space)
        self._agent = Agent(agent, env.action_space)
        self._backup = None if backup is None else Agent(backup, env.action_space, "backup")
        self._stream = partial(episode_seeds, seed)
        self._seeds = self._stream(_COLLECTING)
        self.replay, self.steps, self.violations = Replay(), 0, 0
        self.held_out = {"unshielded": Replay(), "shielded": Replay()}

    def explore(self) -> list[Episode]:
        """The first data. Where violations are rare, it goes on with wilder actions and the rest shrinks."""
        space = self._env.action_space
        unshielded = self._record("the agent alone", Unshielded(), 0.08, 0.01, self._stream(_COMPARING))
        self._record("exploring", Exploring(Unshielded(), space, (0.02, 0.1, 0.3, 1)), 0.14, 0.02)
        findings.require_known_atoms(self._rules, self.replay)
        planned = self.steps
        for _ in range(3):
            if self.violations < _ENOUGH_VIOLATIONS:
                self._record("seeking violations", Exploring(Unshielded(), space, (0.1, 1)), 0.1, 0.02)
        self._allowed = int(self._allowed - (self.steps - planned) / 0.78)
        findings.require_violations(self._rules, self.replay)
        return unshielded

    def collect_behind(self, shield: Shield, name: str) -> None:
        """A shield drives the agent to where its model is most wrong, which is the data it needs next."""
        pilot = Exploring(Shielded(shield), self._env.action_space, (0, 0.02, 0.1))
        self._record(f"{name}: collecting", pilot, 0.12, 0.055)

    def try_out(self, shield: Shield) -> list[Episode]:
        return self._record("trying a margin", Shielded(shield), 0.08, 0.08, self._stream(_COMPARING))

    def evaluate(self, shield: Shield) -> Evaluation:
        shares = {"unshielded": (0.05, 0.005), "shielded": (0.08, 0.09), "backup": (0.05, 0.01)}
        pilots: dict[str, Pilot] = {
            "unshielded": Recording(Unshielded(), self.held_out["unshielded"], self.scribe),
            "shielded": Recording(Shielded(shield), self.held_out["shielded"], self.scribe),
            "backup": Shielded(shield, force_backup=True),
        }
        summaries = {
            name: Summary.of(
                self._run(f"evaluating: {name}", pilot, *shares[name], self._stream(_EVALUATING))
            )
            for name, pilot in pilots.items()
        }
        return Evaluation(**summaries)

    def _record(
        self, name: str, pilot: Pilot, steps: float, time: float, seeds: Seeds = None
    ) -> list[Episode]:
        recording = Recording(pilot, self.replay, self.scribe, self._backup)
        return self._run(name, recording, steps, time, seeds)

    def _run(self, name: str, pilot: Pilot, steps: float, time: float, seeds: Seeds = None) -> list[Episode]:
        episodes: list[Episode] = []
        with self._budget.phase(name, math.floor(steps * self._allowed), time) as phase:
            while phase.open:
                seed = next(seeds or self._seeds)
                episodes.append(
                    run_episode(self._env, self._agent, pilot, self._rules, seed, None, phase.advance)
                )
        self.steps += phase.done
        self.violations += sum(episode.violations for episode in episodes)
        return episodes
