import math

import numpy as np
import pytest
import torch

from shield_agents.learning import objectives
from shield_agents.learning.task import Signals
from shield_agents.replay import Replay
from shield_agents.storage import load_state, save_state
from shield_agents.training.crew import Crew
from shield_agents.training.settings import TrainSettings
from shield_client import UsageError
from shield_client.rules import RuleSet
from shield_server.model.observations import Observation
from tests.fitting.worlds import Ledge


def signals(cost=0.0, violation=0.0):
    """One step with a reward advantage of 2 and a safety advantage of -1."""
    return Signals(*torch.tensor([2.0, -1.0, cost, violation])[:, None, None], torch.tensor([[0.1], [0.3]]))


def test_the_penalties_match_their_formulas():
    assert objectives.Penl()(signals()).item() == 1
    # The backup's value falls from -1 to -3, and the step itself costs 0.5.
    plpg = objectives.Plpg(lambda risks: risks)
    assert plpg(signals(violation=0.05)).item() == pytest.approx(2 * math.exp(-2.5) - 0.8)
    assert objectives.Plpg(lambda risks: 1 - risks)(signals()).item() == pytest.approx(1.2)
    copt, threshold = objectives.Copt(0.997), 10 * 0.997**30
    assert [copt(signals(cost)).item() for cost in (0, threshold, 20)] == pytest.approx([1, 0, -1], abs=1e-4)


def test_the_multiplier_grows_over_the_budget_and_stops_at_zero():
    lagrangian = objectives.Lagrangian(budget=1, stiffness=0.5, growth=1)
    assert lagrangian(signals(cost=2.98)).item() == pytest.approx((2 - 1) / 2)  # 0.01 + 0.5 · 1.98 = 1
    assert lagrangian(signals(cost=0.5)).item() == pytest.approx((2 - 0.5) / 1.5)  # 1 + 1 · -0.5
    assert lagrangian(signals(cost=0)).item() == 2


@pytest.mark.parametrize(("limit", "first_kept"), [(30, 0), (29, 3), (20, 10), (12, 20), (1, 20)])
def test_trimming_drops_whole_episodes_oldest_first(limit, first_kept):
    replay = Replay()
    for row in range(30):
        replay.add(Observation(*np.full((3, 1), row)), frozenset(), first=row in (0, 3, 10, 20))
    replay.trim(limit)
    assert (replay["image"][:, 0].tolist(), replay.dropped) == (list(range(first_kept, 30)), first_kept)


def test_episodes_under_way_are_lent_to_the_replay_and_enter_it_once():
    crew = Crew([Ledge(), Ledge()], RuleSet.of("!cost"), [0])
    right = np.array([crew.scribe.actions.encode(1)] * 2)
    for _ in range(5):
        crew.step(right, right)
    with crew.experience() as replay:
        assert replay["reward"].tolist() == [0, -1, 0, 1, 2, -10] * 2
        assert np.flatnonzero(replay["last"]).tolist() == [5, 11]
    assert len(crew.replay) == 0
    for _ in range(15):
        crew.step(right, right)
    with crew.experience() as replay:
        assert replay["reward"].tolist() == ([0] + [-1, 0, 1, 2, -10] * 4) * 2


def test_state_comes_back_whole_and_a_flipped_bit_is_refused(tmp_path):
    path, strided = tmp_path / "state", np.arange(12.0).reshape(3, 4).T
    save_state(path, "thing", {"a": {3: [strided, torch.tensor(2.5)], "big": 2**100, "none": None}})
    state = load_state(path, "thing")["a"]
    assert (state[3][0].tolist(), state[3][1], state["big"]) == (strided.tolist(), torch.tensor(2.5), 2**100)
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(UsageError, match="checksum"):
        load_state(path, "thing")


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    (tmp_path / "run.toml").write_bytes(b"\xef\xbb\xbfenvs = 2\r\n\r\nsteps = 7\r\n")
    settings = TrainSettings.of("atari", tmp_path / "run.toml", steps=9)
    assert (settings.size, settings.envs, settings.steps) == ("XL", 2, 9)
