"""A shield whose faults a test can order, and a `dreamshield serve` that hosts it."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from shield_agents.cli import serve
from shield_client.errors import ShieldError, StaleLatent
from shield_client.interface import Decision, Description, Shield
from shield_client.spaces import conform

# Cart positions that set off a fault.
HOLD, RAISE, NAN = 100, 200, 300
OBSERVATIONS, ACTIONS = CartPoleEnv().observation_space, CartPoleEnv().action_space


def balance(observation):
    return int(np.dot([0.05, 0.2, 3, 1], observation) > 0)


class ScriptedShield(Shield):
    """Allows only the action that balances a cart-pole.

    The latent counts the steps seen, `traces` is the size of the batch, and each query takes `seconds`.
    At the position HOLD it creates the file that its one label names, and waits until that is removed.
    """

    def __init__(self, path):
        script = json.loads((path / "script.json").read_text())
        self._model, self._seconds = script["model"], script["seconds"]

    def describe(self):
        return Description(OBSERVATIONS, ACTIONS, {"rule": "!crashed"}, False, self._model)

    def check_batch(self, queries):
        if self._seconds:
            time.sleep(self._seconds * len(queries))
        return [self._outcome(query, len(queries)) for query in queries]

    def _outcome(self, query, batch):
        try:
            observation = conform(OBSERVATIONS, query.observation, "observation")
            proposal = conform(ACTIONS, query.action, "action")
        except ShieldError as error:
            return error
        model, steps = json.loads(query.latent) if query.latent else (self._model, 0)
        if model != self._model and query.history is None:
            return StaleLatent("latent: from another bundle")
        if observation[0] == HOLD:
            gate = Path(*query.labels)
            gate.touch()
            while gate.exists():
                time.sleep(0.01)
        if observation[0] == RAISE:
            raise RuntimeError("a secret of the server")
        action = balance(observation)
        unsafe = action != proposal
        risk = float("nan") if observation[0] == NAN else float(unsafe)
        latent = json.dumps([self._model, steps + len(query.history or ()) + 1]).encode()
        reason, rule = ("unsafe", "rule") if unsafe else ("approved", None)
        return Decision(action, unsafe, reason, risk, risk, batch, latent, self._model, rule)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    parser.set_defaults(seed=0)
    serve.host(parser.parse_args(), ScriptedShield)
