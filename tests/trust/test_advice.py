"""Shadow mode, and the risk of every action."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO

from shield_client import ShieldUnavailable, ShieldVectorWrapper, ShieldWrapper, UsageError
from tests.check.known import dice_shield
from tests.client.helpers import refusing_port, serving


class Tape(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3)

    def __init__(self):
        self.ran = []

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.ran.append(int(action))
        return np.zeros(1, np.float32), 0.0, False, False, {}


def shield(chances=(0, 0.5, 0.004)):
    return dice_shield(chances, model={"soft": True}, horizon=1)


def started(*arguments, **options):
    env = ShieldWrapper(Tape(), *arguments, **options)
    env.reset(seed=0)
    return env


def test_shadow_mode_judges_and_tells_the_shield_what_really_ran(monkeypatch):
    judge, queries = shield(), []
    check = judge.check_batch
    monkeypatch.setattr(judge, "check_batch", lambda batch: queries.extend(batch) or check(batch))
    env = started(judge, shadow=True)
    infos = [env.step(action)[-1] for action in (1, 0, 0)]
    assert env.unwrapped.ran == [1, 0, 0]
    assert [info["shield_reason"] for info in infos] == ["unsafe", "approved", "approved"]
    assert all(info["shield_unenforced"] and not info["shield_intervened"] for info in infos)
    assert infos[0]["shield_risk"] == pytest.approx(0.5)
    assert [query.previous_action for query in queries] == [None, 1, None]


def test_shadow_mode_on_a_vector_and_through_an_outage():
    envs = ShieldVectorWrapper(gym.vector.SyncVectorEnv([Tape] * 2), shield(), shadow=True)
    envs.reset(seed=0)
    assert envs.step([1, 0])[-1]["shield_reason"].tolist() == ["unsafe", "approved"]
    assert [env.ran for env in envs.unwrapped.envs] == [[1], [0]]
    with refusing_port() as port:
        env = started(f"http://127.0.0.1:{port}", shadow=True)
        assert (env.step(1)[-1]["shield_reason"], env.unwrapped.ran) == ("unavailable", [1])


def test_every_actions_risk_and_the_mask():
    env = started(shield())
    np.testing.assert_allclose(env.action_risks(), [0, 0.5, 0.004], atol=1e-6)
    assert env.action_masks().tolist() == [True, False, True]
    assert env.unwrapped.ran == []
    assert started(shield((0.5, 0.3, 0.9))).action_masks().tolist() == [False, True, False]


def test_a_mask_fails_closed():
    with refusing_port() as port:
        env = started(f"http://127.0.0.1:{port}", fallback=lambda _: 2)
        assert env.action_masks().tolist() == [False, False, True]
        assert np.isnan(env.action_risks()).all()
    with serving(shield()) as server:
        env = started(server.url)
        assert env.action_masks().tolist() == [True, False, True]
    with pytest.raises(ShieldUnavailable):
        env.action_masks()


def test_maskable_ppo_never_proposes_the_unsafe_action():
    proposals = []

    class Watched(gym.ActionWrapper):
        def action(self, action):
            proposals.append(int(action))
            return action

    MaskablePPO("MlpPolicy", Watched(started(shield())), n_steps=64, seed=0, device="cpu").learn(64)
    assert set(proposals) == {0, 2}


def test_only_discrete_actions_can_be_listed():
    with refusing_port() as port:
        env = ShieldWrapper(gym.make("Pendulum-v1"), f"http://127.0.0.1:{port}", shadow=True)
        with pytest.raises(UsageError, match="Discrete"):
            env.action_masks()
