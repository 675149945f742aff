"""Which action replaces a refused one, on a model whose risks are plain."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_client.rules import RuleSet
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.actions import Actions
from tests.check.known import Dice


class Throttle(Dice):
    """A violation follows exactly the actions for which `unsafe` holds. Both policies always take `idle`."""

    def __init__(self, space, unsafe, idle):
        super().__init__([0], RuleSet.of("!a"))
        self.actions, self.unsafe = Actions.of(space), unsafe
        self.backup = self.agent = torch.from_numpy(self.actions.encode(idle))

    def imagine(self, state, action, draw):
        return self.unsafe(action).float()[:, None]


def decide(model, proposal, correction):
    settings = CheckSettings(correction=correction, horizon=1)
    return EmbeddedShield(model, RuleSet.of("!a"), settings).check(None, [0], proposal)


@pytest.mark.parametrize(
    ("highest", "correction", "expected"),
    [(0.5, "backup", -1), (0.5, "nearest", 1 / 3), (0, "nearest", -1 / 3), (-0.5, "nearest", -1)],
)
def test_the_nearest_safe_step_towards_the_backup(highest, correction, expected):
    model = Throttle(spaces.Box(-1, 1, (1,)), lambda action: action[:, 0] > highest, [-1])
    decision = decide(model, [1], correction)
    assert (decision.reason, decision.risk) == ("unsafe", 1)
    assert decision.action[0] == pytest.approx(expected, abs=1e-6)


def test_only_the_switches_that_matter_are_changed():
    model = Throttle(spaces.MultiBinary(3), lambda action: action[:, 1] > 0, [0, 0, 0])  # the first is on
    assert decide(model, [1, 1, 1], "nearest").action.tolist() == [0, 1, 1]
    assert decide(model, [1, 1, 1], "backup").action.tolist() == [0, 0, 0]


def test_the_planner_finds_a_narrow_gap_that_the_backup_misses():
    goal = torch.tensor([0.5, -0.5])
    model = Throttle(spaces.Box(-1, 1, (2,)), lambda action: (action - goal).norm(dim=1) > 0.25, [0, 0])
    decision = decide(model, [1, 1], "planner")
    assert decision.reason == "unsafe"
    assert np.linalg.norm(decision.action - goal.numpy()) <= 0.25


@pytest.mark.parametrize("correction", ["nearest", "planner"])
def test_nothing_passes_where_everything_is_unsafe(correction):
    model = Throttle(spaces.Box(-1, 1, (1,)), lambda action: action[:, 0] > -2, [0])
    assert decide(model, [1], correction).reason == "no_safe_action"


@pytest.mark.parametrize(
    ("resolution", "other", "executed"), [(1, 0.3, 1), (2, 0.3, 0), (2, 0.1, 1), (2, 0, 1)]
)
def test_the_backup_stands_unless_the_model_can_tell_that_another_is_safer(resolution, other, executed):
    model = Dice([0.4, other, 0.9], RuleSet.of("!a"), soft=True)
    model.resolution = resolution
    assert decide(model, 2, "backup").action == executed
