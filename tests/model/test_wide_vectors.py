"""A line seen through 40 overlapping sensors, whose true motion is known."""

import numpy as np
import torch
from gymnasium import spaces

from shield_agents.agent import seeded, torch_threads
from shield_agents.learning.learner import Learner
from shield_agents.learning.world import random_draws
from shield_agents.replay import Replay
from shield_server.embedded import EmbeddedShield
from shield_server.model.observations import Observation
from tests.bundles import blank_model

CENTRES, CPU, EDGE = np.linspace(-1.5, 1.5, 40), torch.device("cpu"), 0.75


def sensed(position):
    return np.exp(-8 * (CENTRES - position) ** 2).astype(np.float32)


def random_walks(model, rng):
    replay = Replay()
    for _ in range(150):
        position = rng.uniform(-0.9, 0.9)
        for step in range(20):
            action = rng.choice([-1, 1], 1).astype(np.float32)
            flags = {"terminated": False, "first": step == 0, "last": step == 19}
            actions = dict.fromkeys(("executed", "proposed", "advised"), action)
            labels = frozenset(["crashed"] * bool(position > EDGE))
            replay.add(model.observations.pack(sensed(position)), labels, reward=0.0, **flags, **actions)
            position = np.clip(position + 0.1 * action[0], -1, 1)
    return replay


def test_imagined_readings_stay_together_and_show_the_hazard():
    model = blank_model(spaces.Box(0, 1, (40,)), spaces.Box(-1, 1, (1,)))
    with seeded(0), torch_threads(1):
        learner = Learner(model, ["clone"], CPU, 0)
        learner.study(random_walks(model, np.random.default_rng(0)))
        for update in range(200):
            learner.update_world(update / 200)
        seen = Observation(*(torch.tensor(np.array([p] * 2)) for p in model.observations.pack(sensed(0.4))))
        actions, draws = torch.tensor([[-1.0], [1.0]]), random_draws((6, 2), CPU)
        state = model.observe(torch.zeros(2, model.state_size), actions, torch.ones(2, 1), seen, draws[0])
    for draw in draws[1:]:
        state = model.imagine(state, actions, draw)
    np.testing.assert_allclose(state[:, -40:].detach(), [sensed(-0.1), sensed(0.9)], atol=0.25)
    left, right = model.events(model.features(state)).letters[:, model.blueprint.rules.letter({"crashed"})]
    assert left < 0.01 < 0.8 < right


def test_the_horizon_is_shorter_for_a_wide_vector():
    models = (blank_model(spaces.Box(0, 1, (size,)), spaces.Discrete(2)) for size in (20, 21))
    assert [EmbeddedShield(m, m.blueprint.rules).describe().settings["horizon"] for m in models] == [15, 6]
