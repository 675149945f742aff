"""A wrapper must survive whatever training code does to an environment."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from shield_client import LabelWrapper, ShieldWrapper, connect
from tests.client.helpers import BAD, FINE, PATIENCE, SAFE, Clock, Ledger, Replacer, brake, serving, story

KEY = "k3y-that-must-not-show"


@pytest.fixture
def cartpole_server():
    env = gym.make("CartPole-v1")
    with serving(Replacer(env.observation_space, env.action_space, override=0)) as server:
        yield server


def fallen(obs, reward, terminated, info):
    return {"crashed"} if terminated else set()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_goes_its_own_way_from_mid_episode(duplicate):
    with serving() as server:
        env = ShieldWrapper(Clock(), server.url, timeout=PATIENCE, fallback=brake, api_key=KEY)
        env.reset(seed=0)
        env.step(FINE)
        twin = duplicate(env)
        for each, action in (twin, BAD), (env, FINE), (twin, FINE), (env, FINE):
            each.step(action)
    assert server.shield.beliefs[-2:] == [story([FINE, SAFE]), story([FINE, FINE])]
    assert server.requests[-2][1]["Authorization"] == f"Bearer {KEY}"


def test_copy_with_a_shield_object_and_a_deadline():
    env = ShieldWrapper(Clock(), Ledger(), timeout=PATIENCE)
    env.reset(seed=0)
    env.step(FINE)
    for twin in copy.deepcopy(env), pickle.loads(pickle.dumps(env)):
        assert twin.step(BAD)[4]["shield_reason"] == "unsafe"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("context", ["spawn", "fork"])
@pytest.mark.parametrize("remote", [False, True])
def test_used_wrapper_works_in_worker_processes(context, remote):
    with serving() as server:
        env = ShieldWrapper(Clock(), server.url if remote else Ledger(), timeout=PATIENCE)
        env.reset()
        env.step(FINE)
        workers = gym.vector.AsyncVectorEnv([lambda: env] * 2, context=context)
        try:
            workers.reset(seed=0)
            assert workers.step([BAD, FINE])[4]["shield_reason"].tolist() == ["unsafe", "approved"]
        finally:
            workers.close()


@pytest.mark.parametrize("as_object", [False, True])
def test_spec_makes_the_same_environment_and_holds_no_key(cartpole_server, as_object):
    url, inner = cartpole_server.url, LabelWrapper(gym.make("CartPole-v1"), fallen)
    env = (
        ShieldWrapper(inner, connect(url, api_key=KEY))
        if as_object
        else ShieldWrapper(inner, url, api_key=KEY)
    )
    assert KEY not in f"{env!r} {env.spec!r} {pickle.dumps(env.spec)}"
    remade = gym.make(env.spec)
    remade.reset(seed=0)
    info = remade.step(1)[4]
    assert (info["shield_executed_action"], info["labels"]) == (0, set())
    assert cartpole_server.requests[-1][1]["Authorization"] == f"Bearer {KEY}"


def test_saved_spec_takes_its_key_from_the_environment(cartpole_server, monkeypatch):
    text = ShieldWrapper(gym.make("CartPole-v1"), cartpole_server.url, api_key=KEY).spec.to_json()
    assert KEY not in text
    monkeypatch.setenv("DREAMSHIELD_API_KEY", "other")
    gym.make(EnvSpec.from_json(text))
    assert cartpole_server.requests[-1][1]["Authorization"] == "Bearer other"


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_check_env_passes(cartpole_server):
    env = ShieldWrapper(LabelWrapper(gym.make("CartPole-v1"), fallen), cartpole_server.url, timeout=PATIENCE)
    check_env(env, skip_render_check=True)
    assert cartpole_server.shield.queries


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_import_brings_in_nothing_heavy():
    code = (
        "import sys, gymnasium; old = set(sys.modules); import shield_client; print(*set(sys.modules) - old)"
    )
    heavy = {"torch", "lark", "pydantic", "stable_baselines3", "shield_server", "httptools", "ssl"}
    loaded = set(python(code).split())
    assert "shield_client.wrapper" in loaded
    assert not loaded & heavy


def test_bundle_without_the_server_extra_names_the_install_command(tmp_path):
    message = python(
        "import sys, shield_client\n"
        "sys.modules['torch'] = None\n"
        f"try: shield_client.connect({str(tmp_path)!r})\n"
        "except shield_client.UsageError as error: print(error)"
    )
    assert 'pip install ".[server]"' in message
    assert message.count("\n") == 1
