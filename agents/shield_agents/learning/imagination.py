"""The imagined traces that policies and critics learn from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shield_server.check.automata import Automata, Odds
from shield_server.check.rollout import imagine
from shield_server.model.neural import NeuralModel
from shield_server.runtime.exported import ExportedProgram


class Starts(NamedTuple):
    states: Tensor
    monitors: Tensor

    def sample(self, count: int) -> "Starts":
        rows = torch.randint(len(self.states), (count,))
        return Starts(self.states[rows], self.monitors[rows])

    def seen(self, model: NeuralModel) -> tuple[Tensor, Tensor]:
        return model.features(self.states), self.monitors


class Dream(NamedTuple):
    """Index t of each (H, N, ·) is the state after step t + 1, and the odds of that step."""

    features: Tensor
    views: Tensor
    odds: Odds
    """With a further chance of a violation at each step into a state that the model does not know."""


class _Dreaming(nn.Module):
    def __init__(self, model: NeuralModel, automata: Automata, agent_steps: int) -> None:
        super().__init__()
        self.model, self.automata, self._agent_steps = model, automata, agent_steps

    def forward(self, states: Tensor, monitors: Tensor, actions: Tensor, draws: Tensor) -> tuple[Tensor, ...]:
        traces = imagine(self.model, self.automata, states, monitors, actions, draws.t(), self._agent_steps)
        return torch.stack(traces.features), traces.monitors, *traces.odds


def _exported(module: nn.Module, example: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
    def arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
        return [tensor.numpy(force=True) for tensor in tensors]

    program = ExportedProgram(module, arrays(example), live=True)
    return lambda *inputs: list(map(torch.from_numpy, program.outputs(*arrays(inputs))))


class Imagination:
    """The check's own rollout. A small model on a CPU is bound by operator calls, so it is exported."""

    def __init__(self, model: NeuralModel, automata: Automata, agent_steps: int, pessimism: float) -> None:
        self._model, self._pessimism = model, pessimism
        self._dreaming = _Dreaming(model, automata, agent_steps)
        self._by_horizon: dict[int, Callable[..., Any]] = {}

    @torch.no_grad()
    def __call__(self, starts: Starts, actions: Tensor, draws: Tensor) -> Dream:
        inputs, horizon = (*starts, actions.float(), draws.t()), len(draws) // 2
        if horizon not in self._by_horizon:
            exported = not (self._model.large or draws.is_cuda)
            self._by_horizon[horizon] = _exported(self._dreaming, inputs) if exported else self._dreaming
        features, monitors, *chances = self._by_horizon[horizon](*inputs)
        views, odds = self._model.view(features, monitors), Odds(*chances)
        return Dream(features, views, wary(self._model, features, odds, self._pessimism))


def wary(model: NeuralModel, features: Tensor, odds: Odds, pessimism: float) -> Odds:
    if not pessimism:
        return odds
    chance = pessimism * model.ignorance(features).clamp(max=1).square()[..., None]
    return Odds(odds.violation + chance * odds.survival, (1 - chance) * odds.survival, odds.continuation)
