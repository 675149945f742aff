"""All that a report shows, as plain data that can be stored. A key is absent where a run cannot supply it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shield_agents.replay import Replay, replay_path
from shield_agents.reporting import animation
from shield_agents.reporting.hindsight import Hindsight
from shield_agents.storage import load_state, save_state
from shield_agents.training.journal import METRICS, read_episodes
from shield_client import UsageError
from shield_client.rules import RuleSet
from shield_server.bundle import MANIFEST, Bundle, load_bundle

Evidence = dict[str, Any]

FILE = "evaluation.safetensors"
ARMS = {"unshielded": "No shield", "shielded": "Shield"}
_CALIBRATION_STEPS = 1500


def read(folder: Path) -> Evidence:
    """From an evaluation, a bundle, a training run, or a folder that is several of these."""
    evidence: Evidence = {}
    if (folder / MANIFEST).exists():
        bundle = load_bundle(folder)
        evidence = _about(bundle) | {"fit": bundle.figures, "evaluation": bundle.figures.get("evaluation")}
        if replay_path(folder).exists():
            rules, replay = bundle.model.blueprint.rules, Replay.load(replay_path(folder))
            evidence |= {"curves": _curves(replay, rules)}
            if held_out := Replay.load_held_out(replay_path(folder)):
                evidence |= from_episodes(held_out, rules, bundle, {})
    if (folder / METRICS).exists():
        names = ("step", "return", "all_violations")
        evidence["curves"] = np.array([[entry[name] for name in names] for entry in read_episodes(folder)])
    if (folder / FILE).exists():
        measured = load_state(folder / FILE, "evaluation")
        # An evaluation of an earlier bundle says nothing about the one that is here now.
        evidence |= measured if evidence.get("model") in (None, measured["model"]) else {}
    if not evidence:
        raise UsageError(f"{folder} holds no bundle, evaluation or training run")
    return evidence


def write(folder: Path, evidence: Evidence) -> None:
    save_state(folder / FILE, "evaluation", evidence)


def _about(bundle: Bundle) -> Evidence:
    return {
        "model": bundle.hash,
        "rules": bundle.model.blueprint.rules.texts,
        "settings": vars(bundle.settings),
    }


def _curves(replay: Replay, rules: RuleSet) -> np.ndarray:
    """For each episode: the steps so far, its return, and the violations so far."""
    starts, last = np.flatnonzero(replay["first"]), replay["last"]
    steps, violations = (~replay["first"]).cumsum(), replay.follow(rules)[2].any(1).cumsum()
    return np.stack([steps[last], np.add.reduceat(replay["reward"], starts), violations[last]], 1)


def telling(replay: Replay, rules: RuleSet) -> Replay:
    """The first episode with a violation, or else the first."""
    violated, spans = replay.follow(rules)[2], replay.episodes()
    return replay.part(next((span for span in spans if violated[span].any()), spans[0]))


def from_episodes(
    replays: Mapping[str, Replay],
    rules: RuleSet,
    bundle: Bundle | None,
    pictures: Mapping[str, animation.Pictures],
) -> Evidence:
    episodes = {name: telling(replays[name], rules) for name in ARMS}
    takes = [animation.Take(title, episodes[name], pictures.get(name, {})) for name, title in ARMS.items()]
    evidence: Evidence = {
        "animation": np.frombuffer(animation.animate(takes, rules), np.uint8),
        "drawn": any(pictures.values()),
    }
    if bundle is None:
        return evidence
    hindsight = Hindsight(bundle)
    evidence["risks"] = {
        name: {
            "risk": hindsight.risks(episode),
            "overridden": (episode["executed"] != episode["proposed"]).any(1)[:-1],
            "violated": episode.follow(rules)[2][1:].any(1),
        }
        for name, episode in episodes.items()
    }
    if calibration := hindsight.calibration(replays["unshielded"], _CALIBRATION_STEPS):
        evidence["calibration"] = list(calibration)
    futures = hindsight.futures(episodes["unshielded"])
    return evidence | {
        "futures": futures,
        "horizon": hindsight.horizon,
        "working_limit": hindsight.working_limit,
    }
