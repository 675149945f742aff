"""`train`: set a run up or resume it, and keep its record and checkpoints."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_agents import preparation
from shield_agents.agent import seeded
from shield_agents.budget import progress_bar
from shield_agents.episodes import open_env
from shield_agents.learning import team
from shield_agents.training import checkpoints, result
from shield_agents.training.crew import Crew
from shield_agents.training.journal import METRICS, Journal
from shield_agents.training.rounds import Training
from shield_agents.training.settings import TrainSettings
from shield_agents.training.trainee import trainee_class
from shield_client.errors import UsageError
from shield_client.rules import RuleLike, RuleSet
from shield_server.bundle import MANIFEST
from shield_server.check.settings import CheckSettings
from shield_server.model.sizes import choose_size
from shield_server.runtime import choose_device


def train(
    make_env: Callable[[], gym.Env[Any, Any]],
    out: str | os.PathLike[str],
    *,
    rule: RuleLike | None = None,
    seed: int = 0,
    preset: str = "cpu",
    config: str | os.PathLike[str] | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **given: Any,
) -> result.TrainResult:
    """Train an agent from nothing, or resume the run in `out`. `given` are fields of `TrainSettings`."""
    settings, folder = TrainSettings.of(preset, Path(config) if config else None, **given), Path(out)
    with ExitStack() as stack:
        stack.enter_context(seeded(seed))
        where = stack.enter_context(team.joined(choose_device(device)))
        envs = [stack.enter_context(open_env(make_env)) for _ in range(settings.envs)]
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError("make_env must make a new environment each time")
        rules = RuleSet.of(preparation.default_rule(envs[0]) if rule is None else rule)
        preparation.valid_settings(CheckSettings(), rules)
        trainee_class(settings.algo).require_suitable(envs[0].action_space)
        crew = Crew(envs, rules, (seed, team.rank()))
        size = choose_size(None if settings.size == "auto" else settings.size, crew.scribe.observations)
        stack.enter_context(preparation.threads_for(size))
        run = Training(envs[0], crew, rules, size, settings, where, seed)
        _open(run, folder)
        _carry_on(run, folder, settings, False if team.rank() else progress)
        figures = run.figures()
        published: Any = (
            None if team.rank() else result.publish(folder, run.trainee, settings.algo, **figures)
        )
        return team.gather(published)[0]


def _open(run: Training, folder: Path) -> None:
    if saved := checkpoints.load_checkpoint(folder):
        run.restore(saved, folder)
        return
    taken = [path.name for name in ("checkpoint-*", METRICS, MANIFEST) for path in folder.glob(name)]
    if taken := team.gather(taken)[0]:
        raise UsageError(f"{folder} holds {taken[0]}, but no checkpoint that this run could resume from")
    folder.mkdir(parents=True, exist_ok=True)
    checkpoints.save_checkpoint(folder, 0, run.state())


def _carry_on(run: Training, folder: Path, settings: TrainSettings, progress: bool | None) -> None:
    with ExitStack() as stack:
        journal = None if team.rank() else stack.enter_context(closing(Journal(folder, run.step, run.logged)))
        bar = stack.enter_context(progress_bar(settings.algo, settings.steps, "step", progress))
        last_saved = time.monotonic()
        while run.step < settings.steps:
            entries = run.round()
            if journal:
                journal.write(entries)
                run.logged = journal.length
            bar.update(run.step - bar.n)
            due = team.gather(time.monotonic() - last_saved >= settings.checkpoint_seconds)[0]
            if due or run.step >= settings.steps:
                checkpoints.save_checkpoint(folder, run.step, run.state())
                last_saved = time.monotonic()
