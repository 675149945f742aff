import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_agents.episodes import Episode, episode_seeds
from shield_agents.learning.imagination import Imagination, Starts
from shield_agents.learning.optimiser import orthogonalise
from shield_agents.learning.returns import lambda_returns
from shield_agents.learning.windows import Windows
from shield_agents.learning.world import random_draws
from shield_agents.replay import Replay
from shield_agents.summary import Summary
from shield_server.check.automata import Automata
from shield_server.check.rollout import imagine
from shield_server.model.layers import TwoHot
from tests.bundles import blank_model


def test_lambda_returns_by_hand():
    gains, discounts, values = torch.tensor([[1.0, 2.0], [0.5, 0.9], [10.0, 20.0]])
    # The last is 2 + 0.9 · 20; the first is 1 + 0.5 · (0.75 · 10 + 0.25 · 20).
    assert lambda_returns(gains, discounts, values, 0.25).tolist() == pytest.approx([7.25, 20])


@pytest.mark.parametrize("target", [-300.0, -0.2, 0.0, 1.0, 4000.0])
def test_two_hot_recovers_a_value_of_any_scale(target):
    two_hot, logits = TwoHot(), torch.zeros(TwoHot.BINS, requires_grad=True)
    two_hot.loss(logits, torch.tensor(target)).backward()
    wanted = (1 / TwoHot.BINS - logits.grad).clamp(min=1e-12)  # The gradient is softmax − target.
    assert two_hot.mean(wanted.log()).item() == pytest.approx(target, rel=1e-3, abs=1e-4)


def test_orthogonalising_evens_out_singular_values():
    matrix = (
        torch.randn(2, 20, 50, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1, 20)[:, None]
    )
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert 0.6 < values.min() < values.max() < 1.3


def test_weighted_windows_keep_the_true_rate_of_violations():
    model, replay, rng = (
        blank_model(spaces.Discrete(2), spaces.Discrete(2)),
        Replay(),
        np.random.default_rng(0),
    )
    crashes, nothing = rng.random(5000) < 0.01, np.zeros(2, np.float32)
    for crashed in crashes:
        flags = {"terminated": False, "first": False, "last": False}
        actions = {"executed": nothing, "proposed": nothing, "advised": nothing}
        replay.add(
            model.observations.pack(int(crashed)),
            frozenset(["crashed"] * int(crashed)),
            reward=0.0,
            **flags,
            **actions,
        )
    scaled = model.rssm.readings.scaled(torch.from_numpy(replay["vector"]))
    windows = Windows(replay, scaled, model.blueprint, Automata(model.blueprint.rules), 8)
    batch = windows.sample(50_000, rng)
    from_calm = batch.weight[1:] * (batch.observation.codes[:-1, :, 0] == 0)
    rate = (from_calm * batch.atoms[1:, :, 0]).sum() / from_calm.sum()
    assert batch.atoms.mean() > 3 * crashes.mean()
    assert rate.item() == pytest.approx(crashes[1:][~crashes[:-1]].mean(), rel=0.05)


def test_intervals_match_the_tables():
    episodes = [
        Episode(v, r, 10, o, True) for v, r, o in [(0, 1, 0), (2, 2, 5), (0, 3, 1), (0, 4, 2), (0, 5, 2)]
    ]
    summary = Summary.of([*episodes, Episode(9, 99, 3, 3, complete=False)])
    assert summary.violating_episodes == pytest.approx((0.2, 0.0362, 0.6245), abs=1e-4)
    assert summary.total_reward == pytest.approx((3, 3 - 2.776 * 0.5**0.5, 3 + 2.776 * 0.5**0.5), abs=1e-3)
    assert summary.override_rate.mean == 0.2


def test_fitting_and_evaluating_never_share_an_episode():
    fitting, evaluating = (
        {next(seeds) % 4 for _ in range(50)} for seeds in (episode_seeds(0, s) for s in (1, 2))
    )
    assert not fitting & evaluating


def test_exported_imagination_follows_the_weights_and_matches_the_check():
    model = blank_model(spaces.Box(-1, 1, (3,)), spaces.Discrete(3))
    automata = Automata(model.blueprint.rules)
    imagination = Imagination(model, automata, 2, pessimism=0)
    for rows in (4, 50):
        starts = Starts(torch.rand(rows, model.state_size), torch.ones(rows, 1))
        actions, draws = torch.eye(3)[[1] * rows], random_draws((10, rows), torch.device("cpu"))
        dream, expected = (
            imagination(starts, actions, draws),
            imagine(model, automata, *starts, actions, draws, 2),
        )
        torch.testing.assert_close(dream.features, torch.stack(expected.features))
        torch.testing.assert_close(dream.odds, expected.odds)
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(0.05 * torch.randn_like(weight))
