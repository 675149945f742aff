"""Every fast path against eager float32, on the same draws."""

import gc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from shield_client import Query
from shield_server.bundle import load_bundle
from shield_server.check.draws import draws
from shield_server.check.settings import CheckSettings
from shield_server.embedded import EmbeddedShield
from shield_server.model.scans import Scan
from shield_server.runtime import Runtime, has_bfloat16
from tests.bundles import blank_model

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs a CPU with bfloat16")
CUDA = torch.device("cuda")
RUNTIMES = [
    pytest.param(Runtime("onnx"), 1e-4, id="onnx"),
    pytest.param(Runtime("onnx", threads=2), 1e-4, id="onnx-threads"),
    pytest.param(Runtime("live"), 1e-4, id="live"),
    pytest.param(Runtime("live-bfloat16"), 0.02, id="live-bfloat16"),
    pytest.param(Runtime("packed", threads=2), 0.02, id="packed", marks=needs_bfloat16),
    pytest.param(Runtime("cuda", CUDA), 0.02, id="cuda", marks=needs_cuda),
    pytest.param(Runtime("live-cuda", CUDA), 0.02, id="live-cuda", marks=needs_cuda),
]


def runtimes(*names):
    chosen = [
        pytest.param(case.values[0], id=case.id, marks=case.marks) for case in RUNTIMES if case.id in names
    ]
    return pytest.mark.parametrize("runtime", [pytest.param(Runtime(), id="float32"), *chosen])


MIXED = spaces.Dict(speed=spaces.Box(-1, 1, (3,)), gear=spaces.MultiDiscrete([2, 5]))
CASES = {
    "mixed": (MIXED, spaces.Box(-1, 2, (2,)), "G(a -> F[0:3] b)"),
    "discrete": (spaces.Discrete(7), spaces.MultiDiscrete([2, 3]), {"one": "!a", "two": "a -> b"}),
    "wide": (spaces.Box(-1, 1, (40,)), spaces.Discrete(3), "!a"),
    "scans": (spaces.Box(0, 1, (36,)), spaces.Box(-1, 1, (2,)), "!a", 0, False, None, (Scan(4, 16, 0, 1),)),
    "image": (spaces.Box(0, 255, (40, 50, 3), np.uint8), spaces.Discrete(3), "!a"),
}


def trace_risks(model, runtime, queries, count):
    settings = CheckSettings(agent_steps=2, horizon=5)
    shield = EmbeddedShield(deepcopy(model), model.blueprint.rules, settings, runtime=runtime)
    beliefs = shield.tracker.absorb([shield.tracker.read(query) for query in queries])
    return shield.engine.traces(beliefs, model.actions.encode_all([q.action for q in queries]), count)


def random_queries(model, count):
    observations, actions = deepcopy((model.observations.space, model.actions.space))
    observations.seed(0), actions.seed(0)
    return [Query(None, observations.sample(), actions.sample(), labels=frozenset("a")) for _ in range(count)]


@pytest.mark.parametrize(("runtime", "tolerance"), RUNTIMES)
@pytest.mark.parametrize("case", CASES)
def test_each_trace_matches_float32(case, runtime, tolerance):
    model = blank_model(*CASES[case])
    queries = random_queries(model, 5)
    expected, actual = (trace_risks(model, r, queries, 64) for r in (Runtime("float32"), runtime))
    assert expected.std(1).max() > 1e-3
    # Rounding can tip a near-tie between two classes, after which that one trace goes its own way.
    assert np.quantile(np.abs(actual - expected), 0.9) < tolerance


@pytest.mark.parametrize(("runtime", "tolerance"), RUNTIMES)
def test_a_fitted_model_gives_the_same_risks(cartpole_bundle, runtime, tolerance):
    model = load_bundle(cartpole_bundle).model
    states = np.random.default_rng(0).normal(0, [0.5, 0.5, 0.06, 0.6], (60, 4))
    queries = [Query(None, state, i % 2) for i, state in enumerate(states)]
    expected, actual = (trace_risks(model, r, queries, 64).mean(1) for r in (Runtime("float32"), runtime))
    assert expected.min() < 0.01 < 0.5 < expected.max()
    assert np.abs(actual - expected).mean() < tolerance


@runtimes("live", "live-bfloat16", "live-cuda")
def test_a_live_runtime_follows_the_weights(runtime):
    model = blank_model(MIXED, spaces.Discrete(3), safe=True)
    shield = EmbeddedShield(model, model.blueprint.rules, CheckSettings(horizon=3), runtime=runtime)
    queries = random_queries(model, 1)
    assert shield.check_batch(queries)[0].reason == "approved"
    with torch.no_grad():
        model.critics[0][-1].bias.fill_(5)
    assert shield.check_batch(queries)[0].risk > 0.1


@pytest.mark.parametrize("case", CASES)
def test_a_live_runtime_keeps_apart_weights_that_began_equal(case):
    model = blank_model(*CASES[case])
    settings, queries = CheckSettings(agent_steps=1, horizon=3), random_queries(model, 3)
    shields = [
        EmbeddedShield(model, model.blueprint.rules, settings, runtime=Runtime(kind))
        for kind in ("float32", "live")
    ]
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    expected, actual = ([decision.risk for decision in shield.check_batch(queries)] for shield in shields)
    assert actual == pytest.approx(expected, abs=1e-3)


@runtimes("onnx", "live", "packed", "cuda", "live-cuda")
@pytest.mark.parametrize(
    "part", ["rssm.core", "rssm.prior", "rssm.decoder", "event_head", "clone", "backup", "critics.1"]
)
def test_nan_in_any_network_never_approves(part, runtime):
    model = blank_model(MIXED, spaces.Discrete(3), safe=True)
    (query,) = random_queries(model, 1)
    with torch.no_grad():
        list(model.get_submodule(part).parameters())[-1][-1] = float("nan")
    shield = EmbeddedShield(
        model, model.blueprint.rules, CheckSettings(agent_steps=1, horizon=3), runtime=runtime
    )
    (decision,) = shield.check_batch([query])
    assert decision.reason != "approved"
    assert model.actions.space.contains(decision.action)


@pytest.mark.parametrize("place", [np.asarray, torch.from_numpy])
def test_draws_follow_splitmix64(place):
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    drawn = draws(np.array([1234567], np.uint64), 1, 3, place)
    assert drawn.tolist() == [[number >> 33 for number in published[1:]]]


@needs_cuda
def test_a_gpu_shield_outlives_others_and_serves_threads():
    model = blank_model(*CASES["mixed"])
    batches = [random_queries(model, count) for count in (1, 3, 9, 20)]

    def shield():
        return EmbeddedShield(model, model.blueprint.rules, runtime=Runtime("cuda", CUDA))

    def risks(shield, queries):
        return [decision.risk for decision in shield.check_batch(queries)]

    old, new = shield(), shield()
    expected = [risks(old, queries) for queries in batches]
    del old
    gc.collect()
    torch.cuda.empty_cache()
    with ThreadPoolExecutor(4) as pool:
        reloading = pool.submit(shield)
        assert list(pool.map(partial(risks, new), batches * 20)) == expected * 20
        assert risks(reloading.result(), batches[0]) == expected[0]
