"""The parts of the model that are read off the data."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_client import Query
from shield_server.embedded import EmbeddedShield
from tests.bundles import blank_model


def violation(model, readings):
    features = torch.zeros(len(readings), model.rssm.feature_size)
    features[:, -2:] = torch.tensor(readings)
    return model.events(features).letters[:, model.blueprint.rules.letter({"crashed"})].tolist()


def test_a_threshold_holds_where_the_data_never_crossed_it():
    model = blank_model(spaces.Box(-9, 9, (2,)), spaces.Discrete(2), safe=True)
    rules, points = model.blueprint.rules, torch.rand(4000, 2, generator=torch.Generator().manual_seed(0))
    model.fence.place(points, torch.where(points[:, 0] > 0.8, rules.letter({"crashed"}), rules.letter(set())))
    inside_the_limit = [[0.79, 0.5], [-3, 0.5], [0.5, 3], [0.5, -3]]
    assert violation(model, inside_the_limit) == pytest.approx([0] * 4, abs=1e-4)
    assert violation(model, [[0.81, 0.5], [0.81, -3]]) == pytest.approx([1, 1], abs=1e-4)


def test_moves_that_never_happened_are_not_imagined_unless_the_action_is_untried():
    model = blank_model(spaces.Discrete(5), spaces.Discrete(2))
    actions, start = torch.eye(2), torch.full((200, 1), 2)
    model.rssm.readings.support.count(start, actions[[0] * 200], torch.tensor([[1], [3]] * 100))
    shield = EmbeddedShield(model, model.blueprint.rules)
    state = torch.from_numpy(shield.tracker.absorb([shield.tracker.read(Query(None, 2, 0))]).states)
    draws = torch.from_numpy(np.random.default_rng(0).integers(2**31, size=2000))
    tried, untried = (model.imagine(state.repeat(2000, 1), a.repeat(2000, 1), draws)[:, -5:] for a in actions)
    assert tried.any(0).tolist() == [False, True, False, True, False]
    assert untried.any(0).all()
