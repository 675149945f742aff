import numpy as np
import pytest

from shield_client import LabelWrapper, ShieldWrapper, UsageError
from shield_client.labels import five_value, read_labels
from tests.client.helpers import FINE, Clock, Ledger


class SixValues(Clock):
    """Costs 1 on even steps, and like Safety-Gymnasium says nothing of cost at reset."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward, float(obs[1] % 2 == 0), *rest


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({}, None),
        ({"labels": []}, set()),
        ({"cost": 0}, set()),
        ({"cost": np.float32(0.1)}, {"cost"}),
        ({"labels": np.array(["hot"]), "cost": [0, 2]}, {"hot", "cost"}),
    ],
)
def test_read_labels(info, expected):
    assert read_labels(info) == expected


@pytest.mark.parametrize(
    "info",
    [*({"labels": bad} for bad in ("hot", None, [1], {"hot": False})), {"cost": np.nan}, {"cost": None}],
)
def test_unreadable_labels_are_never_taken_for_safety(info):
    with pytest.raises(UsageError, match=next(iter(info))):
        read_labels(info)


def test_label_function_sees_reset_and_each_step():
    env = LabelWrapper(Clock(length=1), lambda obs, reward, ended, info: [f"{obs[1]:g} {reward:g} {ended}"])
    assert env.reset()[1] == {"labels": {"0 0 False"}}
    assert env.step(FINE)[4] == {"labels": {"1 0.5 True"}}


def test_label_function_without_a_result_is_an_error():
    with pytest.raises(UsageError, match="label function"):
        LabelWrapper(Clock(), lambda *_: None).reset()


@pytest.mark.parametrize(
    "make",
    [
        SixValues,
        lambda: five_value(SixValues()),
        lambda: LabelWrapper(SixValues(), lambda *_: ()),
        lambda: Clock(labels=lambda t: {"cost"} if t and t % 2 == 0 else set()),
    ],
)
def test_every_way_to_report_a_cost_gives_the_same_labels(make):
    shield = Ledger("G(cost -> X !cost)")
    env = ShieldWrapper(make(), shield)
    env.reset()
    assert [len(env.step(FINE)) for _ in range(5)] == [5] * 5
    assert [query.labels for query in shield.queries] == [set(), set(), {"cost"}, set(), {"cost"}]
