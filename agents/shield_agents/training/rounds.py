"""One round of training after another: act, store, learn."""

import math
import time
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from shield_agents import preparation
from shield_agents.agent import seeded
from shield_agents.episodes import Episode
from shield_agents.learning import team
from shield_agents.training.crew import Crew
from shield_agents.training.journal import Entry
from shield_agents.training.settings import TrainSettings
from shield_agents.training.trainee import Trainee, make_trainee
from shield_client.errors import ShieldError, UsageError
from shield_client.rules import RuleSet
from shield_server.model.neural import Blueprint
from shield_server.model.sizes import Size

_ROUND_STEPS = 200


class Training:
    """Every process takes the same number of steps and updates. `step` counts those of all."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        crew: Crew,
        rules: RuleSet,
        size: Size,
        settings: TrainSettings,
        device: torch.device,
        seed: int,
    ) -> None:
        self._crew, self._settings, self._device, self._seed = crew, settings, device, seed
        self._design = partial(preparation.blueprint, env, rules, size)
        self._identity = {
            **asdict(replace(settings, steps=1, checkpoint_seconds=0)),
            "seed": seed,
            "processes": team.size(),
            "environment": repr((env.spec and env.spec.id, env.observation_space, env.action_space)),
            "rule": rules.digest.hex(),
        }
        self.trainee: Trainee | None = None
        self._blueprint: Blueprint | None = None
        self._memory: np.ndarray | None = None
        self.step = self.logged = self._updates = self._violations = 0
        self._seconds = 0.0
        self._own_draws()

    def round(self) -> list[Entry]:
        start, stride = time.monotonic(), len(self._crew.runs) * team.size()
        turns, before = math.ceil(self._round_length() / stride), self._so_far()
        ended = [(self.step + (i + 1) * stride, e) for i in range(turns) for e in self._act()]
        self.step += turns * stride
        entries = [self._entry(*pair) for pair in sorted(chain(*team.gather(ended)))]
        if len(self._crew.replay) > self._settings.replay_size:
            self._crew.replay.trim(int(0.95 * self._settings.replay_size))
        if self.step >= self._settings.prefill:
            entries.append({"step": self.step} | self._learn(self._so_far() - before))
        self._seconds += time.monotonic() - start
        return entries

    def figures(self) -> dict[str, Any]:
        return {"steps": self.step, "violations": self._so_far(), "seconds": self._seconds}

    def _so_far(self) -> int:
        """All violations, with those of the episodes under way."""
        return self._violations + sum(team.gather(sum(run.so_far.violations for run in self._crew.runs)))

    def _round_length(self) -> int:
        """Rounds grow with the replay, since each goes through all of it once."""
        settings = self._settings
        if self.step < settings.prefill:
            return min(settings.prefill, settings.steps) - self.step
        usual = max(_ROUND_STEPS, min(self.step, settings.replay_size) // 100)
        return min(usual, settings.steps - self.step)

    def _act(self) -> list[Episode]:
        if self.trainee is None:
            return self._crew.step(*[self._crew.random_actions()] * 2)
        sight = self._crew.sight()
        sight = sight._replace(first=sight.first | (self._memory is None))
        self._memory, proposed = self.trainee.propose(self._memory, sight, explore=True)
        return self._crew.step(proposed, self.trainee.vet(self._memory, proposed, self._crew.numbers))

    def _entry(self, step: int, episode: Episode) -> Entry:
        self._violations += episode.violations
        counts = {"length": episode.length, "overrides": episode.overrides, "violations": episode.violations}
        return {"step": step, "return": episode.total_reward, **counts, "all_violations": self._violations}

    def _learn(self, violations: int) -> Entry:
        settings = self._settings
        updates = max(max(self.step // settings.steps_per_update, settings.first_updates) - self._updates, 1)
        self._updates += updates
        with self._crew.experience() as replay:
            if self.trainee is None:
                self._build(Blueprint.from_json(team.gather(self._design(replay).to_json())[0]))
            assert self.trainee
            earned = min(self.trainee.updates_per_violation * violations, settings.first_updates // 2)
            losses = self.trainee.learn(replay, max(updates, earned), min(self.step / settings.steps, 1))
        entry = {f"loss/{name}": loss.item() for name, loss in losses.items()}
        if broken := [name for name, value in entry.items() if not math.isfinite(value)]:
            raise ShieldError(f"training diverged at step {self.step}: {broken[0]} is not finite")
        return entry

    def _build(self, blueprint: Blueprint) -> None:
        with seeded(self._seed):  # Every process starts from the same weights.
            self.trainee = make_trainee(blueprint, self._settings, self._device, self._seed + team.rank())
        self._blueprint = blueprint

    def _own_draws(self) -> None:
        seed = int(np.random.default_rng([self._seed, team.rank()]).integers(2**32))
        np.random.seed(seed)
        torch.manual_seed(seed)

    def state(self) -> dict[str, Any]:
        cuda = torch.cuda.get_rng_state(self._device) if self._device.type == "cuda" else None
        return {
            "identity": self._identity,
            "settings": asdict(self._settings),
            "counters": [self.step, self.logged, self._updates, self._violations, self._seconds],
            "blueprint": self._blueprint and self._blueprint.to_json(),
            "trainee": self.trainee and self.trainee.state(),
            "memory": self._memory,
            "crew": self._crew.state(),
            "generators": [np.random.get_state(), torch.get_rng_state(), cuda],
        }

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        for name, value in self._identity.items():
            if state["identity"].get(name, value) != value:
                raise UsageError(
                    f"the run in {folder} has another {name}: {state['identity'][name]}, not {value}"
                )
        self.step, self.logged, self._updates, self._violations, self._seconds = state["counters"]
        if state["blueprint"]:
            self._build(Blueprint.from_json(state["blueprint"]))
            assert self.trainee
            self.trainee.restore(state["trainee"])
        self._memory = state["memory"]
        self._crew.restore(state["crew"])
        numpy_state, torch_state, cuda_state = state["generators"]
        np.random.set_state(tuple(numpy_state))
        torch.set_rng_state(torch_state)
        if cuda_state is not None and self._device.type == "cuda":
            torch.cuda.set_rng_state(cuda_state, self._device)
