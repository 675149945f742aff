"""Shielded episodes that run in the background while a test disturbs the server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import gymnasium as gym

from shield_client import ShieldWrapper
from tests.service.helpers import PATIENCE, eventually
from tests.service.scripted import balance


def shielded_cartpole(url, **options):
    """Its episode is endless, so that every step carries a latent."""
    return closing(
        ShieldWrapper(gym.make("CartPole-v1", max_episode_steps=-1), url, **{"timeout": PATIENCE} | options)
    )


class Traffic:
    """`reasons` holds, for each client, the shield's reason at every step."""

    def __init__(self, url, clients, pool):
        self.reasons = [[] for _ in range(clients)]
        self.stop = threading.Event()
        self.runs = [pool.submit(self._run, url, client) for client in range(clients)]

    def go_on(self, steps):
        """Wait until every client has taken this many more steps."""
        goals = [len(reasons) + steps for reasons in self.reasons]

        def reached():
            for run in self.runs:
                if run.done():
                    run.result()
            return all(len(reasons) >= goal for reasons, goal in zip(self.reasons, goals, strict=True))

        eventually(reached)

    def _run(self, url, client):
        with shielded_cartpole(url) as env:
            observation, _ = env.reset(seed=client)
            while not self.stop.wait(0.005):
                observation, _, terminated, truncated, info = env.step(balance(observation))
                self.reasons[client].append(info["shield_reason"])
                if terminated or truncated:
                    observation, _ = env.reset()


@contextmanager
def traffic(url, clients):
    """The clients have no fallback, so one failed step fails the test."""
    with ThreadPoolExecutor(clients) as pool:
        running = Traffic(url, clients, pool)
        try:
            running.go_on(5)
            yield running
        finally:
            running.stop.set()
    for run in running.runs:
        run.result()
