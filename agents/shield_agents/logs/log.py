"""What the readers of logs take and give."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from shield_agents import preparation
from shield_agents.episodes import open_env
from shield_client.errors import UsageError
from shield_client.labels import Labeller
from shield_client.recording import Segment
from shield_client.rules import RuleLike, RuleSet
from shield_client.spaces import HasSpaces


class Log(NamedTuple):
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    segments: Iterable[Segment]


class Reading(NamedTuple):
    """What is known beside the logs."""

    rules: RuleSet
    spaces: HasSpaces | None
    labeller: Labeller | None
    observations: Sequence[str]
    actions: Sequence[str]

    @classmethod
    def of(
        cls,
        make_env: Callable[[], gym.Env[Any, Any]] | None,
        rule: RuleLike | None,
        observations: Sequence[str] = (),
        actions: Sequence[str] = (),
    ) -> "Reading":
        if make_env is None:
            if rule is None:
                raise UsageError("give a rule, or an environment that has one")
            return cls(RuleSet.of(rule), None, None, observations, actions)
        with open_env(make_env) as env:
            rules = RuleSet.of(preparation.default_rule(env) if rule is None else rule)
            labeller = env.get_wrapper_attr("labeller") if env.has_wrapper_attr("labeller") else None
            return cls(
                rules, Log(env.observation_space, env.action_space, ()), labeller, observations, actions
            )
