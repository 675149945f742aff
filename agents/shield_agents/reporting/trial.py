"""The further episodes that a report needs beside the figures of an evaluation."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from shield_agents.agent import Agent
from shield_agents.budget import progress_bar
from shield_agents.collect import Recording, Scribe
from shield_agents.episodes import Episode, Pilot, Shielded, Unshielded, run_episode
from shield_agents.replay import Replay
from shield_agents.reporting import animation
from shield_agents.reporting.evidence import ARMS, Evidence, from_episodes, telling
from shield_agents.summary import Summary
from shield_client import Shield
from shield_client.rules import RuleSet
from shield_server.bundle import Bundle, PathLike, load_bundle
from shield_server.embedded import EmbeddedShield

_LIMIT_FACTORS = (0.1, 1, 10, 100)
_RECORDED_EPISODES, _SWEEP_EPISODES = 20, 3


@dataclass(frozen=True)
class Trial:
    env: gym.Env[Any, Any]
    agent: Agent
    rules: RuleSet
    seeds: list[int]
    max_steps: int | None

    def gather(self, shield: Shield, path: PathLike | None, progress: bool | None) -> Evidence:
        """Without the bundle's `path`, as behind a server, the model cannot be looked into."""
        scribe, about = Scribe(self.env.observation_space, self.env.action_space), shield.describe()
        bundle, replays = load_bundle(path) if path else None, {name: Replay() for name in ARMS}
        alone = Recording(Unshielded(), replays["unshielded"], scribe)
        violating = [seed for seed in self.seeds[:_RECORDED_EPISODES] if self._run(alone, seed).violations]
        seed = (violating or self.seeds)[0]
        self._run(Recording(Shielded(shield), replays["shielded"], scribe), seed)
        evidence: Evidence = {
            "model": about.model,
            "rules": dict(about.rules),
            "settings": dict(about.settings),
        }
        if bundle:
            evidence["sweep"] = self._sweep(bundle, progress)
        episodes = {name: telling(replay, self.rules) for name, replay in replays.items()}
        steps, pictures = animation.shown_steps(list(episodes.values())), {}
        for name, episode in episodes.items():
            actions = list(map(scribe.actions.decode, episode["executed"][:-1]))
            pictures[name] = animation.film(self.env, seed, actions, episode["reward"], steps)
        return evidence | from_episodes(replays, self.rules, bundle, pictures)

    def _run(self, pilot: Pilot, seed: int) -> Episode:
        return run_episode(self.env, self.agent, pilot, self.rules, seed, self.max_steps)

    def _sweep(self, bundle: Bundle, progress: bool | None) -> list[tuple[float, dict[str, Any]]]:
        """The same few episodes under working limits on either side of the bundle's own."""
        rules, settings, points = bundle.model.blueprint.rules, bundle.settings, []
        limit, margin = min(settings.limits(rule.risk_limit) for rule in rules.rules)
        workings = sorted(
            {min(factor * (limit - margin) / settings.caution, 0.5) for factor in _LIMIT_FACTORS}
        )
        with progress_bar("other limits", len(workings), "limit", progress) as bar:
            for working in workings:
                wide = max(limit, min(2 * working, 0.9))
                changed = settings.updated(risk_limit=wide, margin=wide - working, caution=1)
                pilot = Shielded(EmbeddedShield(bundle.model, rules, changed))
                runs = [self._run(pilot, seed) for seed in self.seeds[:_SWEEP_EPISODES]]
                points.append((working, Summary.of(runs).to_json()))
                bar.update()
        return points
