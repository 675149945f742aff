"""The wrappers against the learned shield and the real server."""

import copy
import re
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from shield_client import LabelWrapper, ShieldVectorWrapper, ShieldWrapper, UsageError, connect
from shield_server.latent import Latent
from shield_server.service.process import running_server, serve_command, server_process
from tests.bundles import blank_bundle
from tests.client.helpers import ACTIONS, OBSERVATIONS, PATIENCE, Clock, Sampler, brake

LATCH = "G(alarm -> G !open)"


def alarmed():
    return LabelWrapper(Clock(), lambda obs, *_: {"alarm"} if obs[1] == 1 else set())


def trace(env, actions, seed=0):
    env.reset(seed=seed)
    keys = "shield_reason", "shield_risk", "shield_executed_action"
    infos = [env.step(action)[4] for action in actions]
    return [[np.asarray(info[key]).tolist() for key in keys] for info in infos]


def latent_of(env):
    return Latent.from_bytes(env._guard._episodes[0]._latent)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return blank_bundle(tmp_path_factory.mktemp("client") / "latch", OBSERVATIONS, ACTIONS, LATCH, safe=True)


@pytest.fixture(scope="module")
def embedded(bundle):
    return connect(bundle)


def test_embedded_and_remote_decide_alike_on_awkward_spaces(tmp_path):
    observations = Dict(
        {
            "z": Tuple([Discrete(3, start=-1), Box(-np.inf, np.inf, (20,), np.float64)]),
            "a": Dict({"m": MultiDiscrete([2, 3]), "b": MultiBinary(2)}),
        }
    )
    pedals = Box(np.float32([-1, 2]), np.float32([0.1, 7]), seed=0)
    path = blank_bundle(tmp_path / "bundle", observations, pedals, {"cliff": "!fell"})
    actions = [pedals.sample().astype(np.float64) for _ in range(5)]
    local = ShieldWrapper(Sampler(observations, pedals), path)
    expected = trace(local, actions)
    assert all(pedals.contains(np.float32(action)) for action in local.unwrapped.actions)
    assert [row[2] for row in expected] != [action.tolist() for action in actions]
    assert trace(copy.deepcopy(local), actions) == expected != trace(local, actions, seed=1)

    (tmp_path / "key").write_text("a-key-that-is-long-enough-for-the-server\n")
    with running_server(path, "--api-key-file", tmp_path / "key") as url:
        with pytest.raises(UsageError, match="refused the API key"):
            ShieldWrapper(Sampler(observations, pedals), url, fallback=brake, api_key="wrong")
        remote = connect(url, timeout=PATIENCE, api_key=(tmp_path / "key").read_text().strip())
        assert trace(ShieldWrapper(Sampler(observations, pedals), remote), actions) == expected
        vector = gym.vector.SyncVectorEnv([lambda: Sampler(copy.deepcopy(observations), pedals)] * 2)
        stacked = trace(ShieldVectorWrapper(vector, remote), [[action] * 2 for action in actions])
    assert [risks[0] for _, risks, _ in stacked] == pytest.approx([risk for _, risk, _ in expected], abs=1e-3)


def test_stopped_then_killed_server_and_its_successor(bundle, embedded):
    def steps(count):
        return {env.step(1)[4]["shield_reason"] for _ in range(count)}

    with server_process(serve_command(bundle)) as server:
        env = ShieldWrapper(alarmed(), server.url, timeout=2, fallback=lambda obs: 1)
        env.reset(seed=0)
        steps(1)
        server.process.send_signal(signal.SIGSTOP)
        try:
            assert steps(1) == {"unavailable"}
        finally:
            server.process.kill()
        server.process.wait()
        assert steps(20) == {"unavailable"}
    with running_server(bundle, "--port", server.url.rpartition(":")[2]):
        assert any(steps(1) != {"unavailable"} for _ in range(20))
    undisturbed = ShieldWrapper(alarmed(), embedded)
    trace(undisturbed, env.unwrapped.actions)
    assert undisturbed.unwrapped.actions == env.unwrapped.actions
    assert latent_of(env).automata == latent_of(undisturbed).automata != (0,)
    np.testing.assert_allclose(latent_of(env).state, latent_of(undisturbed).state, atol=1e-4)


def test_new_bundle_in_mid_episode_fails_no_step(tmp_path):
    path = blank_bundle(tmp_path / "bundle", OBSERVATIONS, ACTIONS, LATCH, safe=True)
    with running_server(path) as url:
        env = ShieldWrapper(alarmed(), url, timeout=PATIENCE)
        trace(env, [1] * 3)
        before, give_up = latent_of(env), time.monotonic() + 3 * PATIENCE
        blank_bundle(path, OBSERVATIONS, ACTIONS, LATCH, seed=1, safe=True)
        while latent_of(env).model == before.model:
            assert time.monotonic() < give_up
            env.step(1)
            time.sleep(0.05)
    assert latent_of(env).automata == before.automata != (0,)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_embedded_bundle_in_a_forked_worker(embedded):
    env = ShieldWrapper(alarmed(), embedded, timeout=PATIENCE)
    ((_, risk, _),) = trace(env, [1])
    workers = gym.vector.AsyncVectorEnv([lambda: ShieldWrapper(alarmed(), embedded)], context="fork")
    try:
        workers.reset(seed=0)
        workers.step_async([1])
        assert workers.step_wait(PATIENCE)[4]["shield_risk"].tolist() == pytest.approx([risk])
    finally:
        workers.close(timeout=0, terminate=True)


def test_snippets_in_the_manual_run(tmp_path, monkeypatch, capsys):
    cartpole = gym.make("CartPole-v1")
    blank_bundle(tmp_path / "cartpole.shield", cartpole.observation_space, cartpole.action_space, safe=True)
    page = (Path(__file__).parents[2] / "docs/wrappers.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("0 approved")
