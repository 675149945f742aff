"""A model whose risks can be worked out by hand."""

import numpy as np
import torch
from gymnasium import spaces

from shield_client.rules import RuleSet
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.actions import Actions
from shield_server.model.interface import DRAW_RANGE, Events, Model
from shield_server.model.observations import Observations


class Dice(Model):
    """Action i makes the atom `a` hold in the next state with chance `chances[i]`. The state is that fact.

    With `soft`, nothing is sampled: the state is the chance, and the head reports it.
    """

    exportable = False
    state_size = 1

    def __init__(self, chances, rules, backup=0, agent=0, tail=0.0, goes_on=1.0, soft=False, labels=("a",)):
        super().__init__()
        self.observations = Observations(spaces.Box(-np.inf, np.inf, (1,)))
        self.actions = Actions.of(spaces.Discrete(len(chances)))
        self.chances, self.soft = torch.tensor(chances, dtype=torch.float32), soft
        self.backup, self.agent = torch.eye(len(chances))[[backup, agent]]
        self.tail_risk, self.goes_on, self.rules = tail, goes_on, len(rules.rules)
        self.letters = torch.eye(rules.letters)[[rules.letter(()), rules.letter(labels)]]

    def observe(self, state, action, first, observation, draw):
        return torch.zeros_like(state)

    def imagine(self, state, action, draw):
        chance = self.chances[action.argmax(-1)]
        return (chance if self.soft else (draw / DRAW_RANGE < chance).float())[:, None]

    def events(self, state):
        letters = torch.cat([1 - state, state], -1) @ self.letters
        return Events(letters, torch.full_like(letters, self.goes_on))

    def propose(self, state, monitor, draw):
        return self.agent.expand(len(state), -1)

    def rescue(self, state, monitor, draw):
        return self.backup.expand(len(state), -1)

    def tail(self, state, monitor):
        return torch.full((len(state), self.rules), self.tail_risk)

    def readable(self, states):
        return np.isfinite(states).all(-1)


def dice_shield(chances, rule="!a", model=None, model_hash="dice", **settings):
    rules = RuleSet.of(rule)
    return EmbeddedShield(Dice(chances, rules, **model or {}), rules, CheckSettings(**settings), model_hash)
