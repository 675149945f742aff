from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from shield_client import InvalidRequest, Step
from shield_server.embedded import EmbeddedShield
from shield_server.latent import Latent
from tests.bundles import blank_model

A, B, C = ([float(i), 0.5] for i in range(3))


@pytest.fixture(scope="module")
def shield():
    model = blank_model(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,)), safe=True)
    return EmbeddedShield(model, model.blueprint.rules)


def test_history_gives_the_same_belief_as_checking_every_step(shield):
    start = latent = shield.check(None, A, [0.1], seed=3).latent
    for observation, action in [(B, [0.2]), (C, [0.3])]:
        latent = shield.check(latent, observation, action).latent
    assert shield.check(start, C, [0.3], history=[Step(B, [0.2])]).latent == latent
    assert shield.check(None, C, [0.3], history=[Step(A, [0.1]), Step(B, [0.2])], seed=3).latent == latent


def test_previous_action_replaces_the_one_returned(shield):
    told, other = (shield.check(None, A, [action]).latent for action in (0.9, -0.9))
    assert shield.check(other, B, [0], previous_action=[0.9]).latent == shield.check(told, B, [0]).latent
    assert shield.check(other, B, [0]).latent != shield.check(told, B, [0]).latent


def test_any_flipped_bit_or_cut_is_refused(shield):
    latent = shield.check(None, A, [0]).latent
    flipped = [latent[:i] + bytes([latent[i] ^ 1 << i % 8]) + latent[i + 1 :] for i in range(len(latent))]
    for damaged in [*flipped, *(latent[:i] for i in range(len(latent))), "text"]:
        with pytest.raises(InvalidRequest, match=r"^latent"):
            shield.check(damaged, B, [0])


@pytest.mark.parametrize(
    "change",
    [{"automata": (7,)}, {"automata": ()}, {"state": np.zeros(3)}, {"action": np.array([np.nan])}],
)
def test_a_latent_with_a_good_checksum_but_bad_contents_is_refused(shield, change):
    latent = Latent.from_bytes(shield.check(None, A, [0]).latent)
    with pytest.raises(InvalidRequest, match=r"^latent"):
        shield.check(replace(latent, **change).to_bytes(), B, [0])


def test_an_episode_cannot_start_without_an_observation(shield):
    with pytest.raises(InvalidRequest, match=r"^observation"):
        shield.check(None, None, [0])


@pytest.mark.parametrize("reading", [1e3, 3e38, -3e38])
def test_a_reading_far_outside_the_data_is_not_approved_and_the_episode_recovers(shield, reading):
    decision = shield.check(shield.check(None, A, [0]).latent, [reading, 0], [0.5])
    assert (decision.reason, decision.overridden) == ("uncertain", True)
    assert shield.describe().action_space.contains(decision.action)
    assert shield.check(decision.latent, B, [0.5]).reason == "approved"


def test_an_action_just_outside_its_box_passes_but_one_far_outside_does_not(shield):
    near, far = shield.check(None, A, [1.01]), shield.check(None, A, [50.0])
    assert (near.reason, near.overridden) == ("approved", False)
    assert (far.reason, far.overridden, far.action.tolist()) == ("uncertain", True, [1.0])
