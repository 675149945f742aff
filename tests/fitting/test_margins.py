import pytest

from shield_agents.episodes import Episode
from shield_agents.margins import Margin, choose_margin


def episodes(violating=0.0, reward=100.0, overrides=0.1):
    """Twenty episodes whose returns vary far more from seed to seed than with the shield."""
    return [
        Episode(int(i < 20 * violating), reward + 30 * (i % 5 - 2), 100, 100 * overrides, True)
        for i in range(20)
    ]


def search(outcome, **given):
    tried = []
    chosen = choose_margin(
        lambda margin: tried.append(margin) or outcome(margin), episodes(1, overrides=0), given
    )
    return chosen, tried


def test_a_good_first_margin_ends_the_search():
    chosen, tried = search(lambda _: episodes(reward=97))
    assert tried == [chosen]


def test_violations_lead_to_a_wider_margin():
    chosen, _ = search(lambda margin: episodes(violating=0.2 * (margin.agent_steps < 8)))
    assert chosen == Margin(8, 4, True)


def test_a_small_steady_loss_of_return_is_noticed_and_remedied():
    chosen, _ = search(lambda margin: episodes(reward=90 if margin.forecast else 100))
    assert not chosen.forecast


@pytest.mark.parametrize(("floor", "expected"), [(0.0001, (1, 8, True)), (0.002, (2, 2, True))])
def test_an_agent_step_is_given_up_only_for_more_caution(floor, expected):
    """A model that never reports a risk under `floor` refuses everything at a lower working limit."""
    chosen, _ = search(lambda m: episodes(overrides=1 if 0.01 / m.caution < floor else 0.3 * m.agent_steps))
    assert chosen == expected


@pytest.mark.parametrize(("fault", "trials"), [({"reward": 80}, 3), ({"overrides": 0.6}, 2)])
def test_safety_is_not_traded_for_a_modest_gain(fault, trials):
    chosen, tried = search(lambda margin: episodes(**fault if margin == (2, 2, True) else {"violating": 0.1}))
    assert (chosen, len(tried)) == ((2, 2, True), trials)


def test_given_settings_are_kept():
    _, tried = search(lambda _: episodes(violating=0.5), agent_steps=0)
    assert [(margin.agent_steps, margin.caution) for margin in tried] == [(0, 2), (0, 4)]
