"""Two episodes side by side, as one GIF."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from shield_agents.replay import Replay
from shield_client.rules import RuleSet

_PANE, _CAPTION = (400, 270), 28
_MOST_FRAMES, _MOST_BARS, _FRAME_MS = 170, 64, 70
_CALM, _OVERRIDE, _VIOLATION = "#2a78b5", "#b86e00", "#c0392b"

Pictures = dict[int, Image.Image]


class Take(NamedTuple):
    title: str
    episode: Replay
    pictures: Pictures
    """By step, where the environment could draw them."""


def shown_steps(episodes: Sequence[Replay]) -> list[int]:
    longest = max(map(len, episodes))
    return sorted(
        {*range(0, longest, 1 + longest // _MOST_FRAMES), *(len(episode) - 1 for episode in episodes)}
    )


def film(
    env: gym.Env[Any, Any], seed: int, actions: Sequence[Any], rewards: np.ndarray, steps: list[int]
) -> Pictures:
    """Run recorded actions again, drawing. Empty if the environment cannot draw, or takes another course."""
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        return {}
    env.unwrapped.render_mode, pictures = "rgb_array", {}
    try:
        env.reset(seed=seed)
        for step in range(len(actions) + 1):
            if step and not np.isclose(float(env.step(actions[step - 1])[1]), rewards[step], 1e-4, 1e-6):
                return {}
            if step in steps:
                pictures[step] = ImageOps.pad(
                    Image.fromarray(np.asarray(env.unwrapped.render())), _PANE, color="white"
                )
    except Exception:  # Drawing needs libraries and screens that a server may lack. The observations will do.
        return {}
    return pictures


def _observation(episode: Replay, step: int, low: np.ndarray, high: np.ndarray) -> Image.Image:
    """Its image, or else a bar for each reading."""
    if episode["image"].shape[1]:
        return ImageOps.pad(
            Image.fromarray(colour(episode["image"][step])), _PANE, Image.Resampling.NEAREST, "white"
        )
    picture = Image.new("RGB", _PANE, "white")
    shares = (_readings(episode)[step] - low) / np.maximum(high - low, 1e-9)
    pen, width = ImageDraw.Draw(picture), (_PANE[0] - 20) / len(shares)
    for index, share in enumerate(shares):
        left, top = 10 + index * width, 10 + (1 - share) * (_PANE[1] - 24)
        pen.rectangle((left, top, left + 0.8 * width, _PANE[1] - 10), "#9db8cf")
    return picture


def colour(image: np.ndarray) -> np.ndarray:
    """From channels first to RGB. Where there are not three channels, the last is shown."""
    return np.moveaxis(image if len(image) == 3 else image[[-1, -1, -1]], 0, -1)


def _readings(episode: Replay) -> np.ndarray:
    return np.concatenate([episode["vector"][:, :_MOST_BARS], episode["codes"][:, :_MOST_BARS]], 1)


def animate(takes: Sequence[Take], rules: RuleSet) -> bytes:
    everything = np.concatenate([_readings(take.episode) for take in takes])
    low, high = everything.min(0), everything.max(0)
    violations = [take.episode.follow(rules)[2].any(1).cumsum() for take in takes]
    frames, font = [], ImageFont.load_default(15)
    for step in shown_steps([take.episode for take in takes]):
        frames.append(Image.new("RGB", (len(takes) * (_PANE[0] + 8) - 8, _PANE[1] + _CAPTION), "white"))
        pen = ImageDraw.Draw(frames[-1])
        for index, (title, episode, pictures) in enumerate(takes):
            at, left = min(step, len(episode) - 1), index * (_PANE[0] + 8)
            frames[-1].paste(pictures.get(at) or _observation(episode, at, low, high), (left, _CAPTION))
            overridden, count = (
                (episode["executed"][at] != episode["proposed"][at]).any(),
                violations[index][at],
            )
            pen.rectangle(
                (left, 0, left + _PANE[0], _CAPTION),
                _VIOLATION if count else _OVERRIDE if overridden else _CALM,
            )
            caption = f"{title}: step {at}, violations {count}{', override' * bool(overridden)}"
            pen.text((left + 8, 5), caption, "white", font)
    file = io.BytesIO()
    durations = [_FRAME_MS] * (len(frames) - 1) + [1500]
    frames = [frame.quantize(64, Image.Quantize.FASTOCTREE) for frame in frames]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()
