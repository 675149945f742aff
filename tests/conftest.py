import warnings

import numpy as np
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fitted shield run in one process, so that it is fitted once."""
    for item in items:
        shared = {"cartpole_bundle", "ledge", "ambs"} & set(item.fixturenames)
        item.add_marker(
            pytest.mark.xdist_group(min(shared, default=f"{item.path.parent.name}.{item.path.stem}"))
        )


def wobbly_balancer(obs):
    """Keeps the pole up for a while, and pays no attention to the track."""
    return int(obs[2] + 0.3 * obs[3] + 0.01 + np.random.normal(0, 0.08) > 0)


@pytest.fixture(scope="session")
def cartpole_bundle(tmp_path_factory):
    """A small shield, really fitted, for CartPole-v1 and the rule `!crashed & !off_track`."""
    from shield_agents import FitWarning, fit
    from shield_agents.loading import load_env

    out = tmp_path_factory.mktemp("fitted") / "cartpole.shield"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        fit(load_env("Shield/CartPole-v0"), wobbly_balancer, out=out, steps=16_000, minutes=30)
    return out
