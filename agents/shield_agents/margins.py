"""Choosing how early the shield steps in, from episodes run behind it."""

from collections.abc import Mapping
from typing import NamedTuple

from shield_agents.summary import Summary


class Margin(NamedTuple):
    """Two fields of `CheckSettings`. Both can only make the check stricter than the user asked."""

    agent_steps: int
    caution: float


MARGINS = (Margin(0, 1), Margin(1, 1), Margin(3, 1))


def choose_margin(trials: Mapping[Margin, Summary], unshielded: Summary) -> Margin:
    return Margin(1, 1)
