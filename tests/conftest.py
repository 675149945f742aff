import warnings

import numpy as np
import pytest

SHARED_FITS = {"cartpole_bundle", "ledge", "ambs"}
SLOW_FOLDERS = {"fitting", "logs", "training", "trust"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fitted shield run in one process, so that it is fitted once. Slow ones go first."""
    for item in items:
        own = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(min(SHARED_FITS & set(item.fixturenames), default=own)))
    items.sort(key=lambda i: (SHARED_FITS.isdisjoint(i.fixturenames), i.path.parent.name not in SLOW_FOLDERS))


@pytest.fixture
def few_updates(monkeypatch):
    """For a fit whose quality is not what is tested."""
    monkeypatch.setattr("shield_agents.spells._BACKUP_UPDATES", 50)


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
