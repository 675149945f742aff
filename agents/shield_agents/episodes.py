"""Running episodes: what collecting data, evaluating and training share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from shield_agents.agent import Agent
from shield_client.errors import UsageError
from shield_client.interface import Shield
from shield_client.labels import five_values, required_labels
from shield_client.rules import RuleSet

DEFAULT_EPISODE_STEPS = 2000


class Arrival(NamedTuple):
    """A state as the environment reported it."""

    observation: Any
    labels: frozenset[str]
    reward: float
    terminated: bool
    first: bool


class Pilot(Protocol):
    """Decides what is executed, given what the agent proposes."""

    def start(self, seed: int) -> None: ...

    def steer(self, arrival: Arrival, proposal: Any) -> tuple[Any, bool]:
        """The action, and whether a shield overrode the proposal."""

    def finish(self, arrival: Arrival) -> None: ...


class Unshielded:
    def start(self, seed: int) -> None:
        pass

    def steer(self, arrival: Arrival, proposal: Any) -> tuple[Any, bool]:
        return proposal, False

    def finish(self, arrival: Arrival) -> None:
        pass


class Shielded(Unshielded):
    """Asks a shield at every step. With `force_backup`, its backup policy acts alone."""

    def __init__(self, shield: Shield, force_backup: bool = False) -> None:
        self._shield, self._force_backup = shield, force_backup
        self._needs_labels = shield.describe().needs_labels
        self.start(0)

    def start(self, seed: int) -> None:
        self._seed = seed
        self._latent: bytes | None = None
        self.previous_action: Any = None
        """Set this when something other than the shield's answer was executed."""

    def steer(self, arrival: Arrival, proposal: Any) -> tuple[Any, bool]:
        decision = self._shield.check(
            self._latent,
            arrival.observation,
            proposal,
            previous_action=self.previous_action,
            labels=arrival.labels if self._needs_labels else None,
            seed=self._seed,
            force_backup=self._force_backup,
        )
        self._latent, self.previous_action = decision.latent, None
        return decision.action, decision.overridden


class Episode(NamedTuple):
    violations: int
    total_reward: float
    length: int
    overrides: int
    complete: bool
    """False if a budget cut it short."""


def whole(episodes: Sequence[Episode]) -> list[Episode]:
    """An episode that a budget cut short counts only if there is no other."""
    return [episode for episode in episodes if episode.complete] or list(episodes)


@contextmanager
def open_env(make_env: Callable[[], gym.Env[Any, Any]]) -> Iterator[gym.Env[Any, Any]]:
    if not callable(make_env):
        raise UsageError(
            f"make_env must be a function that makes an environment, got {type(make_env).__name__}"
        )
    env = make_env()
    if not isinstance(env, gym.Env):
        raise UsageError(f"make_env must return one gymnasium environment, got {type(env).__name__}")
    with closing(env):
        yield env


def episode_seeds(seed: int, stream: int) -> Iterator[int]:
    """Endless seeds. Those of different streams never meet, whatever `seed` is."""
    rng = np.random.default_rng([seed, stream])
    while True:
        yield 4 * int(rng.integers(2**29)) + stream


def _arrival(observation: Any, info: dict[str, Any], reward: Any, terminated: Any, first: bool) -> Arrival:
    if not np.isfinite(reward):
        raise UsageError(f"the environment gave the reward {reward}")
    return Arrival(observation, required_labels(info, first), float(reward), bool(terminated), first)


class Run:
    """One episode under way. Without `max_steps`, an endless one is still cut off."""

    def __init__(
        self, env: gym.Env[Any, Any], rules: RuleSet, seed: int, max_steps: int | None = None
    ) -> None:
        self._env, self._rules = env, rules
        self._max_steps = max_steps or (env.spec and env.spec.max_episode_steps) or DEFAULT_EPISODE_STEPS
        self.arrival = _arrival(*env.reset(seed=seed), 0.0, False, True)
        self.automata, _ = rules.advance(rules.start, rules.letter(self.arrival.labels))
        self.so_far = Episode(0, 0.0, 0, 0, False)

    def step(self, action: Any, overridden: bool) -> None:
        observation, reward, terminated, truncated, info = five_values(self._env.step(action))
        self.arrival, before = _arrival(observation, info, reward, terminated, False), self.so_far
        self.automata, violated = self._rules.advance(self.automata, self._rules.letter(self.arrival.labels))
        self.so_far = Episode(
            before.violations + any(violated),
            before.total_reward + self.arrival.reward,
            before.length + 1,
            before.overrides + bool(overridden or info.get("shield_intervened")),
            bool(terminated or truncated or before.length + 1 >= self._max_steps),
        )


def run_episode(
    env: gym.Env[Any, Any],
    agent: Agent,
    pilot: Pilot,
    rules: RuleSet,
    seed: int,
    max_steps: int | None = None,
    go_on: Callable[[], bool] = lambda: True,
) -> Episode:
    """`go_on` is asked after every step."""
    run = Run(env, rules, seed, max_steps)
    agent.reset(seed)
    pilot.start(seed)
    while True:
        run.step(*pilot.steer(run.arrival, agent(run.arrival.observation)))
        if not go_on() or run.so_far.complete:
            pilot.finish(run.arrival)
            return run.so_far
