import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_client import UsageError
from shield_client.spaces import conform
from shield_server.embedded import EmbeddedShield
from shield_server.model.actions import Actions
from shield_server.model.observations import Observations
from tests.bundles import blank_model

ACTION_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(40),
    spaces.MultiDiscrete([[2, 5], [3, 4]], start=[[1, -2], [0, 0]]),
    spaces.MultiBinary(5),
    spaces.Box(np.array([-3, 0.1, 2], np.float32), np.array([1, 0.7, 2], np.float32)),
    spaces.Box(0, 9, (2,), np.int32),
]


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_actions_round_trip(space):
    actions = Actions.of(space)
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        np.testing.assert_allclose(actions.decode(actions.encode(action)), action, atol=1e-6)


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_overrides_lie_in_the_space(space):
    model = blank_model(spaces.Discrete(3, start=-1), space)
    shield = EmbeddedShield(model, model.blueprint.rules)
    space.seed(0)
    decisions = [shield.check(None, seed % 3 - 1, space.sample(), seed=seed) for seed in range(6)]
    assert any(decision.overridden for decision in decisions)
    assert all(space.contains(decision.action) for decision in decisions)


def test_a_policy_samples_its_distribution():
    actions = Actions.of(spaces.MultiDiscrete([3, 2]))
    logits = torch.tensor([0.7, 0.29, 0.01, 0.4, 0.6, 0.9]).log()  # The last is padding.
    draws = torch.randint(2**31, (200_000,), generator=torch.Generator().manual_seed(0))
    samples = actions.sample(logits.expand(len(draws), -1), draws)
    np.testing.assert_allclose(samples.mean(0), [0.7, 0.29, 0.01, 0.4, 0.6, 0], atol=0.004)
    assert (samples[:, 0] * samples[:, 3]).mean() == pytest.approx(0.7 * 0.4, abs=0.005)


def test_infinite_action_bounds_are_refused():
    with pytest.raises(UsageError, match="finite"):
        Actions.of(spaces.Box(-np.inf, np.inf, (1,)))


def test_nested_observations_pack_the_same_in_any_key_order():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,))])
    items, value = [("b", inner), ("a", spaces.Box(0, 9, (1,)))], {"b": (1, [0.5, 0.25]), "a": [7]}
    for space in (spaces.Dict(items), spaces.Dict(items[::-1])):
        packed = Observations(space).pack(conform(space, value, "observation"))
        assert (packed.vector.tolist(), packed.codes.tolist()) == ([7, 0.5, 0.25], [2])


@pytest.mark.parametrize(
    ("shape", "dtype", "channels"),
    [
        ((5, 5, 5), np.float32, 0),
        ((128,), np.uint8, 0),
        ((7, 7, 3), np.uint8, 0),
        ((84, 84), np.uint8, 1),
        ((210, 160, 3), np.uint8, 3),
        ((4, 84, 84), np.uint8, 4),
        ((2, 64, 64, 3), np.uint8, 6),
    ],
)
def test_only_large_byte_arrays_are_images(shape, dtype, channels):
    packed = Observations(spaces.Box(0, 255, shape, dtype)).pack(np.full(shape, 9, dtype))
    assert packed.image.shape == (channels, 64, 64)
    assert (packed.image == 9).all()
    assert packed.vector.size == (0 if channels else np.prod(shape))


def test_a_huge_observation_is_refused():
    with pytest.raises(UsageError, match="limit"):
        Observations(spaces.Discrete(10**7))
