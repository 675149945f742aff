import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import SyncVectorEnv

from shield_client import (
    InvalidRequest,
    ShieldUnavailable,
    ShieldVectorWrapper,
    ShieldWrapper,
    UsageError,
)
from tests.client.helpers import (
    BAD,
    FINE,
    PATIENCE,
    SAFE,
    Clock,
    Ledger,
    Replacer,
    Sampler,
    brake,
    serving,
    story,
)

RULE, LENGTHS = "G(hot -> X !hot)", (2, 3)
HAS_MODES = hasattr(gym.vector, "AutoresetMode")
needs_modes = pytest.mark.skipif(not HAS_MODES, reason="this Gymnasium has one autoreset mode")


def moment(t):
    return {f"t{t}"}


def clocks(**options):
    return SyncVectorEnv([lambda n=n: Clock(n, moment) for n in LENGTHS], **options)


def assert_episodes_kept_apart(shield):
    """Whatever the order of the queries, each must hold its own episode from the start and no more."""
    for query, belief in zip(shield.queries, shield.beliefs, strict=True):
        episode, step = map(int, query.observation)
        assert belief == story([SAFE] * step, episode)
        assert query.labels == moment(step)
        assert step < max(LENGTHS)
    assert max(query.observation[0] for query in shield.queries) > 2


@pytest.mark.parametrize(
    "mode", [None, *(pytest.param(m, marks=needs_modes) for m in ("NextStep", "SameStep", "Disabled"))]
)
def test_no_belief_crosses_a_reset(mode):
    shield, inner = Ledger(RULE), clocks(**{"autoreset_mode": mode} if mode else {})
    env = ShieldVectorWrapper(inner, shield)
    env.reset(seed=0)
    checked = 0
    for _ in range(10):
        _, _, ended, _, info = env.step(np.array([BAD, BAD]))
        checked += info["_shield_reason"].sum()
        if mode == "Disabled" and ended.any():
            env.reset(options={"reset_mask": ended})
    assert_episodes_kept_apart(shield)
    executed = [action for clock in inner.envs for action in clock.actions]
    assert executed == [SAFE] * checked == [SAFE] * len(shield.queries)
    assert len(shield.batches) <= 10


@needs_modes
def test_last_step_keeps_its_labels_and_its_verdict():
    env = ShieldVectorWrapper(clocks(autoreset_mode="SameStep"), Ledger(RULE))
    env.reset()
    info = [env.step([BAD, FINE])[4] for _ in range(2)][-1]
    assert (info["final_info"]["labels"][0], info["shield_reason"][0]) == ({"t2"}, "unsafe")


def test_info_is_stacked_and_the_callers_array_is_left_alone():
    env = ShieldVectorWrapper(clocks(), Ledger())
    env.reset()
    actions = np.array([FINE, BAD])
    info = env.step(actions)[4]
    assert actions.tolist() == [FINE, BAD]
    assert {key: info[key].tolist() for key in info if key.startswith("shield")} == {
        "shield_intervened": [False, True],
        "shield_proposed_action": [FINE, BAD],
        "shield_executed_action": [FINE, SAFE],
        "shield_risk": [0, 0.75],
        "shield_reason": ["approved", "unsafe"],
        "shield_rule": [None, "cliff"],
        "shield_drift": [False, False],
        "shield_unenforced": [False, False],
    }
    assert info["_shield_rule"].tolist() == [False, True]


def test_one_request_a_step_over_http():
    with serving() as server:
        env = ShieldVectorWrapper(clocks(), server.url, timeout=PATIENCE)
        env.reset()
        env.step([FINE, BAD])
        env.step([FINE, BAD])
    assert [path for path, *_ in server.requests] == ["/v1/model"] + ["/v1/check/batch"] * 2


@pytest.mark.parametrize("approved", [np.array([0.1]), np.array([1])])
def test_nested_observations_and_actions_of_any_dtype(approved):
    observations = Dict({"z": Tuple([Discrete(2), Box(0, 1, (2,))]), "a": Discrete(3, start=-1)})
    pedal = Box(-1, 1, (1,))

    class NoReverse(Replacer):
        def choose(self, proposal):
            return [0.5] if proposal[0] < 0 else proposal

    inner = SyncVectorEnv([lambda: Sampler(observations, pedal)] * 2)
    env = ShieldVectorWrapper(inner, NoReverse(observations, pedal))
    env.reset(seed=0)
    env.step(np.stack([approved, -approved]))
    assert [sampler.actions[0].tolist() for sampler in inner.envs] == [approved.tolist(), [0.5]]


class HalfDown(Ledger):
    def decide(self, query):
        if query.action == SAFE:
            raise ShieldUnavailable("not for this one")
        return super().decide(query)


def test_fallback_acts_only_where_no_answer_came():
    env = ShieldVectorWrapper(clocks(), HalfDown(), fallback=brake)
    env.reset()
    assert env.step([FINE, SAFE])[4]["shield_reason"].tolist() == ["approved", "unavailable"]


def test_without_a_fallback_no_environment_moves():
    shield, inner = HalfDown(), clocks()
    env = ShieldVectorWrapper(inner, shield)
    env.reset()
    with pytest.raises(ShieldUnavailable):
        env.step([FINE, SAFE])
    for actions in [FINE], FINE, [FINE, 3]:
        with pytest.raises(InvalidRequest, match=r"^action"):
            env.step(actions)
    assert [clock.actions for clock in inner.envs] == [[], []]
    env.step([FINE, FINE])
    assert shield.beliefs[-2:] == [story([])] * 2


def single_seed(seed):
    shield = Ledger()
    env = ShieldWrapper(Clock(), shield)
    env.reset(seed=seed)
    env.step(FINE)
    return shield.queries[0].seed


@pytest.mark.parametrize("seed", [7, [7, 8]])
def test_each_environment_is_seeded_as_it_would_be_alone(seed):
    shield = Ledger()
    env = ShieldVectorWrapper(clocks(), shield)
    env.reset(seed=seed)
    env.step([FINE, FINE])
    assert [query.seed for query in shield.queries] == [single_seed(7), single_seed(8)]


@pytest.mark.skipif(not hasattr(gym.vector, "VectorEnvWrapper"), reason="only Gymnasium before 1.0")
def test_step_in_two_halves_is_shielded():
    inner = clocks()
    env = gym.vector.VectorEnvWrapper(ShieldVectorWrapper(inner, Ledger()))
    env.reset(seed=0)
    env.step([BAD, FINE])
    assert [clock.actions for clock in inner.envs] == [[SAFE], [FINE]]


def test_wrong_kind_of_environment_is_pointed_to_its_wrapper():
    with pytest.raises(UsageError, match="use ShieldWrapper"):
        ShieldVectorWrapper(Clock(), Ledger())
    with pytest.raises(UsageError, match="use ShieldVectorWrapper"):
        ShieldWrapper(clocks(), Ledger())


def test_stable_baselines3_vec_env():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    from shield_client.sb3 import ShieldVecEnv

    shield, inner = Ledger(RULE), vec_env.DummyVecEnv([lambda n=n: Clock(n, moment) for n in LENGTHS])
    env = vec_env.VecNormalize(ShieldVecEnv(vec_env.VecMonitor(inner), shield))
    env.seed(7)
    env.reset()
    infos = [env.step(np.array([BAD, BAD]))[3] for _ in range(10)]
    assert_episodes_kept_apart(shield)
    assert [query.seed for query in shield.batches[0]] == [single_seed(7), single_seed(8)]
    assert [clock.actions for clock in inner.envs] == [[SAFE] * 10] * 2
    assert len(shield.batches) == 10
    last = infos[1][0]
    assert (last["labels"], last["shield_reason"], "terminal_observation" in last) == ({"t2"}, "unsafe", True)
