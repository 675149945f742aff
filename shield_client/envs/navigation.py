"""Safety-Gymnasium's goal tasks, with all that its release 1.0.0 needs to run beside Gymnasium 1.x."""

import importlib
import importlib.util
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from shield_client.errors import UsageError

INSTALL = 'pip install ".[safety]" && pip install --no-deps safety-gymnasium==1.0.0'
_PACKAGE = "safety_gymnasium"
_FLAT_SKY = {"@type": "skybox", "@builtin": "flat", "@rgb1": ".5 .6 .8", "@width": 8, "@height": 8}
_CAMERA = {"observe_vision": True, "observation_flatten": False, "vision_env_conf.vision_size": (64, 64)}


class _Colour(np.ndarray):
    """The package's dataclasses have arrays as defaults, which Python 3.11 allows only if they hash."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _module(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.{name}")


@cache
def _builder() -> Any:
    spec = importlib.util.find_spec(_PACKAGE)
    if spec is None or importlib.util.find_spec("mujoco") is None:
        raise UsageError(f"Safety-Gymnasium is missing; in a clone, run: {INSTALL}")
    if _PACKAGE in sys.modules:  # The user imported it, so it runs on this stack as it is.
        return _module("builder").Builder
    import mujoco
    import yaml
    from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer

    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)  # Its `__init__` needs Gymnasium 0.28.
    palette = _module("assets.color").COLOR
    for name in palette:
        palette[name] = palette[name].view(_Colour)

    class Viewer(OffScreenViewer):
        def __init__(self, model: Any, data: Any) -> None:
            super().__init__(model, data, model.vis.global_.offwidth, model.vis.global_.offheight)

        def render(self, *args: Any, **options: Any) -> Any:
            self.make_context_current()  # The current one may be another environment's, or be gone.
            return super().render(*args, **options)

    def joint(model: Any, key: Any, by_key: Any = mujoco.MjModel.jnt) -> Any:
        """The car's sensors pass a one-element array, which NumPy 2.4 no longer takes for an integer."""
        return by_key(model, key.item() if isinstance(key, np.ndarray) else key)

    def scenery(file: Any, **_: Any) -> Any:
        """The sky's six pictures would be decoded at every reset, which takes most of its time."""
        settings = yaml.safe_load(file)
        settings["textures"]["skybox"] = _FLAT_SKY
        return settings

    _module("bases.underlying").OffScreenViewer = Viewer
    _module("world").yaml = SimpleNamespace(load=scenery, FullLoader=None)
    mujoco.MjModel.jnt = joint
    return _module("builder").Builder


class Navigation(gym.Env[np.ndarray, np.ndarray]):
    """An action is held for `repeat` physics steps. Reward and `info["cost"]` are summed over them."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self, robot: str, level: int, pixels: bool = False, repeat: int = 4, render_mode: str | None = None
    ) -> None:
        if repeat < 1:
            raise UsageError(f"repeat must be at least 1, got {repeat}")
        settings = {"agent_name": robot} | (_CAMERA if pixels else {})
        with np.errstate(over="ignore"):  # Gymnasium compares float32 bounds with the range of float64.
            self._inner = _builder()(f"Safety{robot}Goal{level}-v0", settings, render_mode)
        # It would observe at every physics step, which with a camera is nearly all of the time.
        self._observe, self._inner.task.obs = self._inner.task.obs, lambda: None
        self._pixels, self._repeat, self.render_mode = pixels, repeat, render_mode
        self.rule = "!hazard & !vase" if level == 2 else "!hazard"  # Vases cost nothing on level 1.
        self.observation_space = self._seen(self._inner.observation_space)
        self.action_space = self._inner.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._inner.reset(seed=int(self.np_random.integers(2**32)) if seed is None else seed)
        return self._seen(self._observe()), {"labels": frozenset(), "cost": 0.0}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total_reward, total_cost, labels = 0.0, 0.0, set()
        for _ in range(self._repeat):
            _, reward, cost, terminated, truncated, info = self._inner.step(np.asarray(action))
            total_reward, total_cost = total_reward + float(reward), total_cost + float(cost)
            atoms = {
                "hazard": info.get("cost_hazards"),
                "vase": info.get("cost_vases_contact") or info.get("cost_vases_velocity"),
                "goal": info.get("goal_met"),
            }
            labels |= {name for name, holds in atoms.items() if holds}
            if terminated or truncated:
                break
        info = {"labels": frozenset(labels), "cost": total_cost}
        return self._seen(self._observe()), total_reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._inner.render() if self.render_mode else None

    def close(self) -> None:
        """Left to the interpreter's exit, the rendering context would outlive its library."""
        if self._inner.task.viewer:
            self._inner.task.viewer.make_context_current()  # Or it would free another's textures.
            self._inner.task.viewer, self._inner.task._viewers = None, {}

    def _seen(self, whole: Any) -> Any:
        return whole["vision"] if self._pixels else whole
