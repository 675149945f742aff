"""Environments, agents and rules from the names that the command line gives them."""

import importlib
import pkgutil
import sys
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_client.errors import UsageError


def _resolve(name: str) -> Any:
    """`module:object`, where the module may lie in the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot load {name!r}: {error}") from None


def _make(env_id: str) -> gym.Env[Any, Any]:
    try:
        return gym.make(env_id)
    except gym.error.Error as error:
        raise UsageError(f"cannot make {env_id!r}: {error}") from None


def load_env(name: str) -> Callable[[], gym.Env[Any, Any]]:
    """A registered id, `module:id` for one that a module registers, or `module:function`."""
    importlib.import_module("shield_client.envs")
    module, _, rest = name.rpartition(":")
    if module and rest.replace(".", "_").isidentifier():
        return _resolve(name)
    if module:
        _resolve(module)
    return partial(_make, rest)


def load_agent(name: str) -> Any:
    """`random`, the folder of a training run, a Stable-Baselines3 zip, or `module:object`."""
    if name == "random":
        return name
    if any(Path(name).glob("checkpoint-*")):
        from shield_agents.training.trained import TrainedAgent

        return TrainedAgent(name)
    for path in (Path(name), Path(f"{name}.zip")):
        if path.is_file():
            return _load_policy(path)
    if ":" not in name or name.endswith(".zip"):
        raise UsageError(f"the agent {name!r} is not 'random', module:object or a file that exists")
    return _resolve(name)


def _load_policy(path: Path) -> Any:
    """The zip does not name its algorithm, but it does describe the policy, which is all that acts."""
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.save_util import load_from_zip_file

    data, weights, _ = (
        load_from_zip_file(path, device="cpu") if zipfile.is_zipfile(path) else (None, {}, None)
    )
    if not data or "policy_class" not in data or "policy" not in weights:
        raise UsageError(f"{path} is not a saved Stable-Baselines3 agent")
    options = dict(data["policy_kwargs"])
    if issubclass(data["policy_class"], ActorCriticPolicy):
        options["use_sde"] = data["use_sde"]
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **options)
    policy.load_state_dict(weights["policy"])
    return policy


def load_rule(text: str | None) -> Any:
    """A formula, or a JSON file of named rules or an automaton."""
    return Path(text) if text and text.lower().endswith(".json") else text
