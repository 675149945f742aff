"""The tensor programs that a decision runs. Every faster form is generated from these modules."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from shield_server.check.automata import Automata, Odds
from shield_server.model.interface import Events, Model
from shield_server.model.observations import Observation


class Traces(NamedTuple):
    """`N` imagined futures. Index t is the state after step t + 1, and the odds of that step."""

    states: list[Tensor]
    """each (N, S)"""
    features: list[Tensor]
    """each (N, F)"""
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
    """Take `action`, let the agent's clone act `agent_steps` times, then the backup. `draws` is (2H, N).

    `action` may also be a plan: several actions side by side, which are taken in turn.
    """
    rows, (action, *planned) = draws.unbind(0), action.split(model.actions.size, -1)
    states, features, monitors, doubt = [state], [], [monitor], model.doubt(rows[0])
    each_step = []
    for step in range(len(rows) // 2):
        states.append(model.imagine(states[-1], action, rows[2 * step + 1]))
        features.append(model.features(states[-1]))
        if automata.temporal:
            each_step.append(model.events(features[-1] + doubt))
            monitor = automata.advance(monitor, each_step[-1])
        monitors.append(monitor)
        if step < len(planned):
            action = planned[step]
        elif 2 * step + 2 < len(rows):
            policy = model.propose if step < agent_steps else model.rescue
            action = policy(features[-1], monitor, rows[2 * step + 2])
    if automata.temporal:
        events = Events(*map(torch.cat, zip(*each_step, strict=True)))
    else:  # Nothing waits for the events, so one call serves all steps.
        events = model.events((torch.stack(features) + doubt).flatten(0, 1))
    odds = automata.odds(torch.cat(monitors[:-1]), events)
    widths = (automata.rules, automata.rules, 1)
    by_step = Odds(*(part.reshape(len(features), -1, n) for part, n in zip(odds, widths, strict=True)))
    return Traces(states[1:], features, torch.stack(monitors[1:]), by_step)


def _reach(stay: Tensor) -> tuple[Tensor, Tensor]:
    """The chance of reaching each step, and of getting past it, from the chance to stay at each."""
    logs = (stay + 1e-20).log()
    total = logs.cumsum(0)
    return (total - logs).exp(), total.exp()


class Rollout(nn.Module):
    """One trace a row. Returns (N, 2R + 1): each rule's risk, its forecast, and the expected violations.

    The forecast cuts the trace where the backup takes over, and asks the critics there. It leans harder on
    them than the risk does, but varies far less, so it shows a rare danger that a few traces can miss.
    """

    def __init__(
        self, model: Model, automata: Automata, agent_steps: int, critics: bool, forecast: bool
    ) -> None:
        super().__init__()
        self.model, self.automata, self.agent_steps, self.critics = model, automata, agent_steps, critics
        self.forecast = forecast

    def forward(self, state: Tensor, monitor: Tensor, action: Tensor, draws: Tensor) -> Tensor:
        _, features, monitors, odds = imagine(
            self.model, self.automata, state, monitor, action, draws.transpose(0, 1), self.agent_steps
        )
        last = len(features) - 1
        cuts = [last, min(self.agent_steps, last) if self.forecast else last]

        def at_cuts(steps: Tensor | list[Tensor]) -> Tensor:
            """A list as an index would be copied from the host, which a CUDA graph cannot record."""
            return torch.cat([steps[cut] for cut in cuts])

        unharmed_before, unharmed_after = _reach(odds.survival)
        risks = at_cuts((unharmed_before * odds.violation).cumsum(0))
        if self.critics:
            risks = risks + at_cuts(unharmed_after) * self.model.tail(at_cuts(features), at_cuts(monitors))
        cost = (_reach(odds.continuation)[0] * odds.violation).cumsum(0)[last].sum(-1, keepdim=True)
        return torch.cat([*risks.reshape(2, -1, self.automata.rules), cost], -1)


class Observe(nn.Module):
    """Returns (N, S + 2): the belief, the ignorance of it, and the anomaly of the step."""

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
        model = self.model
        after = model.observe(state, action, first, Observation(vector, codes, image), draw)
        checks = model.ignorance(model.features(after)), model.anomaly(state, action, after)
        return torch.cat([after, torch.stack(checks, -1)], -1)


class Rescue(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, state: Tensor, monitor: Tensor, draw: Tensor) -> Tensor:
        return self.model.rescue(self.model.features(state), monitor, draw)
