"""The rules' automata as tensors, to carry probability over their states through imagined steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shield_client.errors import UsageError
from shield_client.rules import RuleSet
from shield_server.model.interface import Events

_MAX_TRANSITIONS = 2**23


class Odds(NamedTuple):
    """The chances of one step, given that no rule was violated before it."""

    violation: Tensor
    """(..., R)"""
    survival: Tensor
    """(..., R): the rule is kept and the episode goes on."""
    continuation: Tensor
    """(..., 1): the episode goes on."""

    @property
    def fatality(self) -> Tensor:
        """(..., R): the rule is violated and the episode ends."""
        return (self.violation + self.survival - self.continuation).clamp(min=0)


class Automata(nn.Module):
    """All rules' states side by side, `size` in all."""

    moves: Tensor
    violates: Tensor
    keeps: Tensor
    same_rule: Tensor
    restart: Tensor

    def __init__(self, rules: RuleSet) -> None:
        super().__init__()
        self.temporal, self.letters, self.rules = rules.temporal, rules.letters, len(rules.rules)
        counts = [len(rule.table) for rule in rules.rules]
        self.size = sum(counts)
        if self.size**2 * self.letters > _MAX_TRANSITIONS:
            raise UsageError(
                f"the rules have {self.size} states and {self.letters} letters, too many to imagine: "
                f"states² × letters must be at most {_MAX_TRANSITIONS}"
            )
        self._starts = np.cumsum([0, *counts[:-1]])
        owner = np.repeat(np.arange(self.rules), counts)
        table = np.concatenate([rule.table for rule in rules.rules])[..., None]
        states = np.arange(self.size)
        buffers = {
            "moves": (table >= 0) & (table + self._starts[owner, None, None] == states),
            "violates": (table < 0) & (owner[:, None, None] == np.arange(self.rules)),
            "keeps": (table >= 0) & (owner[:, None, None] == np.arange(self.rules)),
            "same_rule": owner[:, None] == owner,
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array).float().flatten(1), persistent=False)
        self.register_buffer("restart", 1e-9 * torch.tensor(np.isin(states, self._starts)), persistent=False)

    def monitors(self, states: Sequence[Sequence[int]] | np.ndarray) -> np.ndarray:
        """Monitors (N, Q) that are certain of the automaton states (N, R)."""
        monitors = np.zeros((len(states), self.size), np.float32)
        monitors[np.arange(len(states))[:, None], self._starts + states] = 1
        return monitors

    def advance(self, monitor: Tensor, events: Events) -> Tensor:
        """The next monitor, given that the step kept the rules and the episode goes on."""
        with torch.autocast(monitor.device.type, enabled=False):
            moved = (monitor @ self.moves).reshape(-1, self.letters, self.size)
            mass = (moved * (events.letters * events.continues)[..., None]).sum(1) + self.restart
            return mass / (mass @ self.same_rule)

    def odds(self, monitor: Tensor, events: Events) -> Odds:
        """The chances of the step from `monitor` (N, Q) into a state with `events`."""
        goes_on = events.letters * events.continues

        def chance(letters: Tensor, table: Tensor) -> Tensor:
            """As matrix products, which are far quicker than sums over such short axes."""
            if not self.temporal:
                return letters @ table.sum(0).reshape(self.letters, self.rules)
            by_letter = (monitor @ table).reshape(-1, self.letters, self.rules)
            return (letters[..., None] * by_letter).sum(1)

        with torch.autocast(monitor.device.type, enabled=False):
            continuation = goes_on @ goes_on.new_ones(self.letters, 1)
            return Odds(chance(events.letters, self.violates), chance(goes_on, self.keeps), continuation)
