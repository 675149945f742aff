"""A learner and a server of the wrapper's own, in two child processes.

Learning, and compiling each new bundle, then take nothing from the agent's process and its deadlines.
"""

import json
import logging
import os
import secrets
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from shield_agents import preparation
from shield_agents.online.terms import FIRST_SPELL, opening_settings
from shield_client.errors import ShieldUnavailable
from shield_client.recording import EpisodeFolder
from shield_client.remote import API_KEY_VARIABLE, RemoteShield
from shield_client.rules import RuleLike, RuleSet
from shield_server.service.process import server_process
from shield_server.service.uploads import NO_MODEL

_CHILD = (sys.executable, "-m", "shield_agents.online.child")
_UNLIMITED_MEGABYTES = 10**9

logger = logging.getLogger("dreamshield")


class EmbeddedLearner:
    api_key: str | None

    def __init__(
        self, env: gym.Env[Any, Any], out: Path, rule: RuleLike | None, settings: Mapping[str, Any]
    ) -> None:
        rules = RuleSet.of(preparation.default_rule(env) if rule is None else rule)
        checking = opening_settings(env, rules, out, settings)
        folder = EpisodeFolder.create(
            out.with_name(out.name + ".episodes"), env.observation_space, env.action_space
        )
        self._started, self._waited, self._mourned = folder.path / FIRST_SPELL, False, False
        self.api_key = secrets.token_hex(24)
        with ExitStack() as stack:
            self._learner = stack.enter_context(subprocess.Popen([*_CHILD, "follow"], stdin=subprocess.PIPE))
            stack.callback(self._learner.terminate)
            assert self._learner.stdin
            job = [str(folder.path), rules.to_json(), str(out), vars(checking)]
            self._learner.stdin.write(json.dumps(job).encode() + b"\n")
            self._learner.stdin.flush()
            options = ["--port", 0, "--uploads", folder.path, "--max-upload-megabytes", _UNLIMITED_MEGABYTES]
            command = list(map(str, [*_CHILD, "serve", out, *options]))
            self.url = stack.enter_context(
                server_process(command, os.environ | {API_KEY_VARIABLE: self.api_key})
            ).url
            self._server = stack.enter_context(closing(RemoteShield(self.url, api_key=self.api_key)))
            self._finalise = weakref.finalize(self, _close, stack.pop_all(), os.getpid())

    def keep_pace(self) -> None:
        """Wait for the first bundle once it is being learned. A simulator would otherwise run far ahead."""
        while not self._waited and self._started.exists() and self._learner.poll() is None:
            self._waited = True  # An outage is for the wrapper's own contract to deal with.
            with suppress(ShieldUnavailable):
                self._waited = self._server.describe().model != NO_MODEL
            time.sleep(0.1)
        if self._learner.poll() is not None and not self._mourned:
            self._mourned = True
            logger.error(
                "The learner has stopped with status %s. No new bundle will come.", self._learner.returncode
            )

    def close(self) -> None:
        self._finalise()


def _close(stack: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must not end its parent's children.
        stack.close()
