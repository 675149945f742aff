"""What shields that answer yes or no share: reading a query, following the rules, and the latent."""

import random
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from shield_client.errors import InvalidRequest, ShieldError
from shield_client.interface import Decision, Description, Query, Reason, Shield
from shield_client.rules import RuleLike, RuleSet
from shield_client.spaces import conform, require_action_space


class Finding(NamedTuple):
    action: Any
    reason: Reason
    rule: int | None = None
    """Which rule refused the proposal, if one did."""


class CertainShield(Shield):
    """The risk is 0 or 1. The latent is a key for random choices, the automaton states and a checksum."""

    def __init__(
        self, name: str, env: gym.Env[Any, Any], rule: RuleLike, settings: Mapping[str, Any]
    ) -> None:
        require_action_space(env.action_space)
        self._rules = rules = RuleSet.of(rule)
        self._description = Description(
            env.observation_space,
            env.action_space,
            rules.texts,
            rules.temporal,
            f"{name}-{rules.digest.hex()}",
            settings,
            automata=rules.to_json() if rules.temporal else None,
        )

    @abstractmethod
    def _judge(self, observation: Any, states: tuple[int, ...], proposal: Any, rng: random.Random) -> Finding:
        """Overrides are drawn with `rng`: a fixed choice could hold a deterministic agent in a loop."""

    def describe(self) -> Description:
        return self._description

    def check_batch(self, queries: Sequence[Query]) -> list[Decision | ShieldError]:
        outcomes: list[Decision | ShieldError] = []
        for query in queries:
            try:
                outcomes.append(self._decide(query))
            except ShieldError as error:
                outcomes.append(error)
        return outcomes

    def _decide(self, query: Query) -> Decision:
        if query.force_backup:
            raise InvalidRequest("force_backup: this shield has no backup policy")
        proposal = conform(self._description.action_space, query.action, "action")
        observation = conform(self._description.observation_space, query.observation, "observation")
        key, states = self._resume(query)
        for index, step in enumerate(query.history or ()):
            if not step.covered or query.latent is None:
                states = self._advance(states, step.labels, f"history[{index}].labels")
        states = self._advance(states, query.labels, "labels")
        action, reason, rule = self._judge(observation, states, proposal, random.Random(key))
        body, risk = self._hash(key) + bytes(states), float(reason != "approved")
        return Decision(
            action=action,
            overridden=not np.array_equal(action, proposal),
            reason=reason,
            risk=risk,
            risk_bound=risk,
            traces=0,
            latent=body + self._hash(body),
            model=self._description.model,
            rule=None if rule is None else self._rules.reported_name(rule),
        )

    def _resume(self, query: Query) -> tuple[bytes, tuple[int, ...]]:
        latent = query.latent
        if latent is None:
            return self._hash(str(query.seed or 0).encode()), self._rules.start
        if not isinstance(latent, bytes) or latent[-8:] != self._hash(latent[:-8]):
            raise InvalidRequest("latent: corrupted, or from a shield with other rules")
        return latent[:8], tuple(latent[8:-8])

    def _advance(self, states: tuple[int, ...], labels: frozenset[str] | None, field: str) -> tuple[int, ...]:
        if not self._rules.temporal:
            return states
        if labels is None or isinstance(labels, str):
            raise InvalidRequest(f"{field}: a temporal rule needs the list of atoms that hold, even if empty")
        return self._rules.advance(states, self._rules.letter(labels))[0]

    def _hash(self, data: bytes) -> bytes:
        return blake2b(data, digest_size=8, key=self._rules.digest).digest()
