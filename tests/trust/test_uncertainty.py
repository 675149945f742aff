import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_agents.learning.imagination import wary
from shield_agents.reporting.hindsight import Calibration, came_within
from shield_client import ShieldWrapper
from shield_server.check.automata import Odds
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.coverage import Coverage
from shield_server.service.process import serve_command, server_process
from tests.bundles import blank_model
from tests.service.helpers import events, get, metric
from tests.service.scripted import balance


def ring(count):
    angles = torch.linspace(0, 6.28, count)
    return 3 * torch.stack([angles.cos(), angles.sin()], 1)


def test_no_recorded_state_is_unknown_but_a_hole_among_them_is():
    coverage, data = Coverage(2, 0), torch.cat([ring(5000), torch.tensor([[9.0, 9.0]])])
    coverage.place(data, torch.zeros(len(data), 0, dtype=torch.int64))
    assert coverage(data).max() == 0
    assert (coverage(torch.tensor([[0.0, 0.0], [4.0, 0.0], [6.0, 6.0]])) >= 1).all()


@pytest.fixture(scope="module")
def model():
    """It sees no risk anywhere, and has data only on a ring, in gears 0 and 1."""
    model = blank_model(
        spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Discrete(3)]), spaces.Discrete(2), safe=True
    )
    model.coverage.place(ring(1000), torch.arange(1000)[:, None] % 2)
    return model


def test_an_unknown_state_is_never_approved(model):
    shield = EmbeddedShield(model, model.blueprint.rules, CheckSettings(horizon=2))
    assert shield.check(None, ([3, 0], 1), 0).reason == "approved"
    for observation in [([0, 0], 1), ([3, 0], 2)]:
        decision = shield.check(None, observation, 0)
        assert (decision.reason, decision.risk) == ("uncertain", 1)
        assert shield.check(decision.latent, None, 0).reason == "uncertain"
        assert shield.check(decision.latent, ([3, 0], 0), 0).reason == "approved"


def test_learning_counts_an_unknown_state_as_a_possible_violation(model):
    features = torch.zeros(2, model.rssm.feature_size)
    features[:, -5:] = torch.tensor([[3.0, 0, 1, 0, 0], [0, 0, 1, 0, 0]])
    odds = Odds(*(torch.full((1, 2, 1), chance) for chance in (0.2, 0.8, 1.0)))
    violation, survival, _ = wary(model, features[None], odds, 0.1)
    assert violation.flatten().tolist() == pytest.approx([0.2, 0.28])
    assert survival.flatten().tolist() == pytest.approx([0.8, 0.72])


def alarms(shield, length, steps):
    env = ShieldWrapper(gym.make("CartPole-v1"), shield)
    pole = env.unwrapped
    pole.length, pole.polemass_length = length, length * pole.masspole
    obs, raised = env.reset(seed=0)[0], []
    for _ in range(steps):
        obs, *_, info = env.step(balance(obs))
        raised.append(info.get("shield_drift", False))
    return raised


def test_a_longer_pole_raises_the_alarm_everywhere(cartpole_bundle, caplog):
    with server_process(serve_command(cartpole_bundle)) as server:
        assert not any(alarms(server.url, 0.5, 200))
        assert "No drift alarm" in get(server.url, "/live").body
        raised = alarms(server.url, 1.0, 30)
        assert metric(server.url, "dreamshield_drift_decisions_total") == sum(raised) > 0
        assert len(events(server, "drift")) == 1
        assert "Drift alarm:" in get(server.url, "/live").body
    assert "Drift" in caplog.text


def test_calibration_figures_by_hand():
    measured = Calibration(np.array([0.0, 0.0, 0.85, 0.85]), np.array([0.0, 0.0, 1.0, 0.0]))
    assert measured.error == pytest.approx(0.35 / 2)
    assert measured.brier == pytest.approx(((0.15**2 + 0.85**2) / 4, 3 / 16))
    violated = np.array([0, 0, 1, 0, 0], bool)
    np.testing.assert_array_equal(came_within(violated, 2, False), [0, 1, 1, 0, np.nan])
    np.testing.assert_array_equal(came_within(violated, 2, True), [0, 1, 1, 0, 0])
