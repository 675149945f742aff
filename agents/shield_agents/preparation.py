"""What `fit` and `train` settle before any learning."""

from contextlib import AbstractContextManager
from typing import Any

import gymnasium as gym
import torch

from shield_agents import findings
from shield_agents.agent import torch_threads
from shield_agents.replay import Replay
from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_client.spaces import HasSpaces
from shield_server.check.automata import Automata
from shield_server.check.settings import CheckSettings
from shield_server.check.stopping import StoppingRule
from shield_server.model.neural import Blueprint
from shield_server.model.observations import Observations
from shield_server.model.readings import Normalisation, is_wide
from shield_server.model.scans import find_scans
from shield_server.model.sizes import SIZES, Size

_MAX_ATOMS = 64


def default_rule(env: gym.Env[Any, Any]) -> RuleLike:
    try:
        return env.get_wrapper_attr("rule")
    except AttributeError:
        raise UsageError("give a rule: this environment has no default one") from None


def valid_settings(settings: CheckSettings, rules: RuleSet) -> CheckSettings:
    """Raise now what would otherwise come after minutes of learning."""
    findings.require_meaningful(rules)
    Automata(rules)
    settings.steps([rule.horizon for rule in rules.rules])
    StoppingRule([settings.limits(rule.risk_limit) for rule in rules.rules], settings, 0.01)
    return settings


def threads_for(size: Size) -> AbstractContextManager[None]:
    """The smallest networks gain little from more threads, and lose much when another program is busy."""
    return torch_threads(1 if size == SIZES["tiny"] else torch.get_num_threads())


def atoms(rules: RuleSet, replay: Replay) -> tuple[str, ...]:
    return (*rules.atoms, *sorted(replay.atoms - set(rules.atoms)))[:_MAX_ATOMS]


def blueprint(spaces: HasSpaces, rules: RuleSet, size: Size, replay: Replay) -> Blueprint:
    layout = Observations(spaces.observation_space)
    scans = find_scans(replay["vector"], *layout.bounds) if is_wide(layout) else ()
    normalisation = Normalisation.of(replay["vector"], replay["first"], scans)
    return Blueprint(
        spaces.observation_space, spaces.action_space, rules, atoms(rules, replay), size, normalisation
    )
