"""Counting what the model does not know against the policies that learn in it."""

import torch

from shield_server.check.automata import Odds
from shield_server.check.rollout import Traces
from shield_server.model.interface import Model

PESSIMISM = 0.1


def wary(model: Model, traces: Traces, pessimism: float) -> Traces:
    """The traces, with a further chance `pessimism` of a violation at each step into an unknown state."""
    if not pessimism:
        return traces
    violation, survival, continuation = traces.odds
    chance = pessimism * model.ignorance(torch.stack(traces.features)).clamp(max=1).square()[..., None]
    return traces._replace(odds=Odds(violation + chance * survival, (1 - chance) * survival, continuation))
