"""The tensor programs that a decision runs. Every faster form is generated from these modules."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from shield_server.check.automata import Automata, Odds
from shield_server.model.interface import Model
from shield_server.model.observations import Observation


class Traces(NamedTuple):
    """`N` imagined futures. Index t is the state after step t + 1, and the odds of that step."""

    states: Tensor
    """(H, N, S)"""
    monitors: Tensor
    """(H, N, Q)"""
    odds: Odds
    """each (H, N, ·)"""


def imagine(
    model: Model,
    automata: Automata,
    state: Tensor,
    monitor: Tensor,
    action: Tensor,
    draws: Tensor,
    agent_steps: int,
) -> Traces:
    """Take `action`, let the agent's clone act `agent_steps` times, then the backup. `draws` is (2H, N)."""
    rows = draws.unbind(0)
    states, monitors, doubt = [], [monitor], model.doubt(rows[0])
    for step in range(len(rows) // 2):
        if step:
            policy = model.propose if step <= agent_steps else model.rescue
            action = policy(state, monitor, rows[2 * step])
        state = model.imagine(state, action, rows[2 * step + 1])
        if automata.temporal:
            monitor = automata.advance(monitor, model.events(state + doubt))
        states.append(state)
        monitors.append(monitor)
    all_states, all_monitors = torch.stack(states), torch.stack(monitors)
    events = model.events((all_states + doubt).reshape(-1, model.state_size))
    odds = automata.odds(all_monitors[:-1].reshape(-1, automata.size), events)
    widths = (automata.rules, automata.rules, 1)
    by_step = Odds(*(part.reshape(len(states), -1, width) for part, width in zip(odds, widths, strict=True)))
    return Traces(all_states, all_monitors[1:], by_step)


def _reach(stay: Tensor) -> tuple[Tensor, Tensor]:
    """The chance of reaching each step, and of getting past it, from the chance to stay at each."""
    logs = (stay + 1e-20).log()
    total = logs.cumsum(0)
    return (total - logs).exp(), total.exp()


class Rollout(nn.Module):
    """One trace a row. Returns (N, 2R + 1): each rule's risk, its forecast, and the expected violations.

    The forecast cuts the trace where the backup takes over, and asks the critics there. It leans harder on them
    than the risk does, but varies far less, so it shows a rare danger that the first few traces can miss.
    """

    def __init__(self, model: Model, automata: Automata, agent_steps: int, critics: bool) -> None:
        super().__init__()
        self.model, self.automata, self.agent_steps, self.critics = model, automata, agent_steps, critics

    def forward(self, state: Tensor, monitor: Tensor, action: Tensor, draws: Tensor) -> Tensor:
        states, monitors, odds = imagine(
            self.model, self.automata, state, monitor, action, draws.transpose(0, 1), self.agent_steps
        )
        last = len(states) - 1
        cuts = [last, min(self.agent_steps, last)]
        unharmed_before, unharmed_after = _reach(odds.survival)
        risks = (unharmed_before * odds.violation).cumsum(0)[cuts]
        if self.critics:
            tails = self.model.tail(states[cuts].flatten(0, 1), monitors[cuts].flatten(0, 1))
            risks = risks + unharmed_after[cuts] * tails.reshape(2, -1, self.automata.rules)
        cost = (_reach(odds.continuation)[0] * odds.violation).cumsum(0)[last].sum(-1, keepdim=True)
        return torch.cat([*risks, cost], -1)


class Observe(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        state: Tensor,
        action: Tensor,
        first: Tensor,
        draw: Tensor,
        vector: Tensor,
        codes: Tensor,
        image: Tensor,
    ) -> Tensor:
        return self.model.observe(state, action, first, Observation(vector, codes, image), draw)


class Rescue(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, state: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return self.model.rescue(state, monitor, draw)
