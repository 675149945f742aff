"""An explicit model behind the interface of the neural one, so that the same engine samples it."""

import numpy as np
import torch
from gymnasium.spaces import Discrete
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional as F

from shield_client.rules import RuleSet
from shield_server.exact.mdp import MDP
from shield_server.exact.safety import Solver
from shield_server.model.actions import Actions
from shield_server.model.interface import DRAW_RANGE, Events, Model
from shield_server.model.observations import Observation, Observations


class _StateNumbers(Observations):
    """States are never one-hot here, so their count is not limited as a network's inputs are."""

    def __init__(self, states: int) -> None:
        super().__init__(Discrete(1))
        self.space, self.classes = Discrete(states), (states,)


class _RowSampler(nn.Module):
    """Samples rows of a sparse stochastic matrix, all with one binary search."""

    ends: Tensor
    columns: Tensor

    def __init__(self, matrix: csr_array) -> None:
        super().__init__()
        counts = np.diff(matrix.indptr)
        running = np.concatenate([[0], np.cumsum(matrix.data)])
        within = running[1:] - running[matrix.indptr[:-1]].repeat(counts)
        within[matrix.indptr[1:][counts > 0] - 1] = 1
        ends = np.arange(len(counts)).repeat(counts) * DRAW_RANGE + (
            within.clip(0, 1) * DRAW_RANGE
        ).round().astype(int)
        # The last entry is only for empty rows to land on.
        self.register_buffer("ends", torch.tensor(np.append(ends, len(counts) * DRAW_RANGE)))
        self.register_buffer("columns", torch.tensor(np.append(matrix.indices, 0), dtype=torch.int64))

    def forward(self, rows: Tensor, draw: Tensor) -> Tensor:
        return self.columns[torch.searchsorted(self.ends, rows * DRAW_RANGE + draw, right=True)]


class TabularModel(Model):
    """The state is its own number, or NaN after an action that was never tried, which no check approves.

    The backup is the safest policy over `tail_steps`, and the critic is its exact risk over as many.
    """

    exportable = False
    state_size = 1

    tried: Tensor
    letters: Tensor
    continues: Tensor
    joint: Tensor
    backup: Tensor
    risks: Tensor

    def __init__(self, mdp: MDP, rules: RuleSet, tail_steps: int = 100) -> None:
        super().__init__()
        states, actions = mdp.policy.shape
        self.observations, self.actions = _StateNumbers(states), Actions.of(Discrete(actions))
        self._next, self._policy = _RowSampler(mdp.transitions), _RowSampler(csr_array(mdp.policy))
        self._letter_count = rules.letters
        solver = Solver(mdp, rules)
        backup, safety = solver.safest(tail_steps)
        tried = np.diff(mdp.transitions.indptr) > 0
        self._visited = tried.reshape(states, actions).any(1)
        parts = zip(rules.rules, solver.product.strides, strict=True)
        buffers = {
            "tried": tried,
            "letters": solver.letters,
            "continues": ~mdp.terminal,
            "joint": np.concatenate([np.arange(len(rule.table)) * stride for rule, stride in parts]),
            "backup": backup,
            "risks": (1 - safety).astype(np.float32),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.tensor(array))

    def observe(
        self, state: Tensor, action: Tensor, first: Tensor, observation: Observation[Tensor], draw: Tensor
    ) -> Tensor:
        return observation.codes.float()

    def imagine(self, state: Tensor, action: Tensor, draw: Tensor) -> Tensor:
        pairs = _number(state) * self.actions.size + action.argmax(-1)
        return torch.where(self.tried[pairs], self._next(pairs, draw).float(), torch.nan)[:, None] + 0 * state

    def events(self, features: Tensor) -> Events:
        number = _number(features)
        letters = F.one_hot(self.letters[number], self._letter_count) + 0 * features
        return Events(letters, self.continues[number, None].float().expand_as(letters))

    def propose(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return F.one_hot(self._policy(_number(features), draw), self.actions.size).float()

    def rescue(self, features: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return F.one_hot(self.backup[self._place(features, monitor)], self.actions.size).float()

    def tail(self, features: Tensor, monitor: Tensor) -> Tensor:
        return self.risks[self._place(features, monitor)]

    def readable(self, states: np.ndarray) -> np.ndarray:
        in_range = (states[:, 0] >= 0) & (states[:, 0] < len(self._visited))
        return in_range & self._visited[np.where(in_range, states[:, 0], 0).astype(int)]

    def _place(self, state: Tensor, monitor: Tensor) -> tuple[Tensor, Tensor]:
        """Labels are certain here, so each rule's monitor is too."""
        return _number(state), ((monitor > 0.5) * self.joint).sum(-1)


def _number(state: Tensor) -> Tensor:
    return state[:, 0].nan_to_num().long()
