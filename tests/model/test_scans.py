"""Range scans of posts in a plane, worked out here by plain geometry."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_agents import preparation
from shield_agents.replay import Replay
from shield_client import InvalidRequest, Query
from shield_client.rules import RuleSet
from shield_server.bundle import load_bundle, save_bundle
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.neural import NeuralModel
from shield_server.model.observations import Observations
from shield_server.model.scans import Digest, Scan, find_scans
from shield_server.model.sizes import SIZES
from shield_server.runtime import Runtime

BEAMS, RANGE = 24, 5.0
DISTANCES = Scan(0, BEAMS, RANGE, 0.0)


def scan(posts):
    """The distance along each beam. Posts are complex numbers, and each blocks three beams."""
    distances = np.full(BEAMS, RANGE, np.float32)
    for post in posts:
        beams = (round(np.angle(post) * BEAMS / (2 * np.pi)) + np.arange(-1, 2)) % BEAMS
        distances[beams] = np.minimum(distances[beams], abs(post) + np.array([0.01, 0, 0.01]))
    return distances


def scenes(rng, count=400):
    return np.array([scan(rng.normal(0, 2, (3, 2)) @ [1, 1j]) for _ in range(count)])


def objects(posts):
    return np.ravel([(1 - abs(post) / RANGE, post.real / abs(post), post.imag / abs(post)) for post in posts])


def found(vectors, low=0.0, high=RANGE):
    return find_scans(vectors, *(np.broadcast_to(bound, vectors.shape[1]) for bound in (low, high)))


def test_rings_are_told_apart_and_from_other_readings():
    rng = np.random.default_rng(0)
    vectors = np.concatenate([rng.normal(size=(400, 3)), scenes(rng), scenes(rng)], 1)
    assert found(vectors, [-9] * 3 + [0] * 48) == (DISTANCES._replace(start=3), DISTANCES._replace(start=27))


def test_a_scan_may_read_nearness():
    assert found(RANGE - scenes(np.random.default_rng(0))) == (Scan(0, BEAMS, 0.0, RANGE),)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: scenes(rng)[:, rng.permutation(BEAMS)],
        lambda rng: scenes(rng)[:, :11],
        lambda rng: scenes(rng) / 2 + 1,
        lambda rng: np.sort(scenes(rng), 1),
        lambda rng: np.full((400, BEAMS), RANGE),
    ],
    ids=["shuffled", "too few", "never empty", "a slope", "constant"],
)
def test_other_readings_are_left_whole(make):
    assert found(make(np.random.default_rng(0))) == ()


def test_the_nearest_objects_come_first_and_the_missing_are_zero():
    vector = torch.tensor([*scan([-3, 1j]), 7.0])
    expected = [7, *objects([1j, -3 + 0j]), 0, 0, 0]
    np.testing.assert_allclose(Digest((DISTANCES,))(vector), expected, atol=1e-5)


def test_objects_move_against_the_sensor_and_change_places():
    posts = np.array([-1 + 0j, 1.5 + 0j])
    before = torch.tensor([[7, *objects(posts), 0, 0, 0]]).float()
    after = Digest((DISTANCES,)).moved(before, torch.tensor([[4.0, 1, 2]]))
    seen = (posts - RANGE * (0.12 + 0.03j)) * np.exp(-0.4j)
    np.testing.assert_allclose(after[0], [7, *objects(seen[::-1]), 0, 0, 0], atol=1e-5)


@pytest.fixture(scope="module")
def model():
    class Spaces:
        observation_space, action_space = spaces.Box(0, RANGE, (BEAMS,)), spaces.Discrete(2)

    replay, layout = Replay(), Observations(Spaces.observation_space)
    for step, vector in enumerate(scenes(np.random.default_rng(0))):
        replay.add(layout.pack(vector), frozenset(), first=step == 0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return NeuralModel(preparation.blueprint(Spaces, RuleSet.of("!hit"), SIZES["tiny"], replay))


def test_a_saved_model_decides_on_the_fast_path_as_in_float32(model, tmp_path):
    save_bundle(tmp_path, model, CheckSettings())
    loaded = load_bundle(tmp_path).model
    assert loaded.blueprint.normalisation.scans == (DISTANCES,)
    rules, settings = model.blueprint.rules, CheckSettings(horizon=3)
    fast, plain = (
        EmbeddedShield(loaded, rules, settings),
        EmbeddedShield(model, rules, settings, runtime=Runtime()),
    )
    queries = [Query(None, vector, 0, seed=1) for vector in scenes(np.random.default_rng(1), 8)]
    risks = [[decision.risk for decision in shield.check_batch(queries)] for shield in (fast, plain)]
    np.testing.assert_allclose(*risks, atol=1e-4)
    assert len(set(risks[0])) == len(queries)


def test_a_beam_that_is_not_a_number_is_refused_though_it_is_not_the_nearest(model):
    vector = scan([1j])
    vector[0] = np.nan
    with pytest.raises(InvalidRequest, match="observation"):
        EmbeddedShield(model, model.blueprint.rules, runtime=Runtime()).check(None, vector, 0)
