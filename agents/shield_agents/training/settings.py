"""The settings of a training run, and the papers' presets."""

import difflib
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from shield_agents.learning import PESSIMISM
from shield_client.errors import UsageError

MODEL_FREE = ("rainbow", "iqn")
ALGORITHMS = ("ambs", "dreamer", "lagrangian", "latent-shield", *MODEL_FREE)
PENALTIES = ("penl", "plpg", "copt", "none")
_MAX_FILE_BYTES = 2**16

_PAPER = {"envs": 8, "replay_size": 1_000_000, "discount": 0.997, "entropy": 3e-4}
PRESETS: dict[str, dict[str, Any]] = {
    "cpu": {},
    "atari": _PAPER
    | {"value_limit": 10, "reward_limit": 1}
    | {"size": "XL", "steps": 10_000_000, "steps_per_update": 16, "penalty": "none"},
    "safety-gym": _PAPER | {"size": "L", "steps": 500_000, "steps_per_update": 2},
}


def _setting(
    default: Any, text: str, choices: tuple[str, ...] = (), low: float = 1, high: float = 1e12
) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices, "range": (low, high)})


@dataclass(frozen=True)
class TrainSettings:
    algo: str = _setting("ambs", "the algorithm", ALGORITHMS)
    penalty: str = _setting("penl", "how ambs teaches its policy to be safe", PENALTIES)
    steps: int = _setting(10_000, "environment steps in all; rainbow and iqn take four times the default")
    envs: int = _setting(4, "environments in each process", high=1024)
    prefill: int = _setting(500, "random steps at the start")
    first_updates: int = _setting(200, "updates before the policy first acts")
    steps_per_update: int = _setting(10, "environment steps for each update of the model")
    replay_size: int = _setting(200_000, "steps kept in each process", low=1000)
    size: str = _setting("auto", "tiny, small, medium, or DreamerV3's XS, S, M, L or XL")
    discount: float = _setting(0.99, "of reward and of cost", low=0.1, high=0.9999)
    entropy: float = _setting(3e-3, "weight of the policy's entropy, for discrete actions", low=0, high=10)
    box_entropy: float = _setting(3e-4, "the same for Box actions", low=0, high=10)
    pessimism: float = _setting(
        PESSIMISM, "the chance of a violation that ambs gives unknown states", low=0, high=1
    )
    cost_budget: float = _setting(
        1.0, "the discounted cost that lagrangian allows; a violation costs 10", low=0
    )
    value_limit: float = _setting(100.0, "the largest return that rainbow can represent", low=1e-3)
    reward_limit: float = _setting(1e12, "rainbow and iqn clip rewards to this size", low=1e-3)
    checkpoint_seconds: float = _setting(60.0, "time between checkpoints", low=0)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, kind = getattr(self, setting.name), type(setting.default)
            choices, (low, high) = setting.metadata["choices"], setting.metadata["range"]
            if kind is str:
                valid = isinstance(value, str) and value in (choices or [value])
                expected = f"one of {', '.join(choices)}" if choices else "text"
            else:
                valid = type(value) in (int, kind) and math.isfinite(value) and low <= value <= high
                expected = f"a {'whole ' * (kind is int)}number from {low:g} to {high:g}"
            if not valid:
                raise UsageError(f"{setting.name} must be {expected}, got {value!r}")

    @classmethod
    def of(cls, preset: str = "cpu", config: Path | None = None, **given: Any) -> "TrainSettings":
        """`given` settings win over those in the TOML file `config`, and those over the preset's."""
        if preset not in PRESETS:
            raise UsageError(f"preset must be one of {', '.join(PRESETS)}, got {preset!r}")
        values = PRESETS[preset] | (_read(config) if config else {}) | given
        if values.get("algo") in MODEL_FREE:
            values.setdefault("steps", 4 * cls.steps)
        for name in values.keys() - cls.__dataclass_fields__.keys():
            similar = difflib.get_close_matches(name.lower(), cls.__dataclass_fields__, 1)
            hint = (
                f"did you mean {similar[0]}?"
                if similar
                else f"there are {', '.join(cls.__dataclass_fields__)}"
            )
            raise UsageError(f"unknown setting {name!r}; {hint}")
        return cls(**values)


def _read(path: Path) -> dict[str, Any]:
    import tomllib  # The command line also loads this module on a client's Python 3.10.

    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is over the limit of {_MAX_FILE_BYTES} bytes")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
