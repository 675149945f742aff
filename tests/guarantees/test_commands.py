import json
from pathlib import Path

import numpy as np
import pytest

from shield_agents.cli import main

STORM_CASES = sorted((Path(__file__).parents[3] / "shared" / "storm-cases").glob("*.json"))
MODEL = {
    "n_states": 3,
    "n_actions": 2,
    "transitions": [[0, 0, 0, 0.9], [0, 0, 1, 0.1], [0, 1, 2, 1]],
    "policy": [[0.5, 0.5], [1, 0], [1, 0]],
    "unsafe_states": [1],
    "terminal_states": [1, 2],
}


@pytest.fixture
def answer(capsys):
    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(MODEL))
    return path


@pytest.mark.parametrize("path", STORM_CASES, ids=lambda path: path.stem)
def test_exact_values_match_storm(answer, path):
    case = json.loads(path.read_bytes())
    for horizon in case["values"]:
        ours = answer("verify", path, "--horizon", horizon)
        for key in case.keys() & {"values", "action_values"}:
            np.testing.assert_allclose(ours[key], case[key][horizon], rtol=0, atol=1e-9)


@pytest.mark.parametrize("path", STORM_CASES, ids=lambda path: path.stem)
def test_sampled_values_miss_storms_no_more_often_than_allowed(answer, path):
    case, ours = json.loads(path.read_bytes()), answer("verify", path, "--horizon", 15, "--traces", 328)
    assert ours["margin"] <= 0.09
    keys = case.keys() & {"values", "action_values"}
    errors = np.concatenate([np.subtract(ours[key], case[key]["15"]).ravel() for key in keys])
    assert np.mean(abs(errors) > 0.09) <= 0.01
    assert abs(errors.mean()) < 0.01


def test_a_model_worked_out_by_hand(answer, model, capsys):
    ours = answer("verify", model, "--horizon", 2)
    assert ours["action_values"][0] == pytest.approx([0.9 * 0.95, 1])
    assert ours["values"] == pytest.approx([0.9275, 0, 1])
    main(["verify", str(model), "--horizon", "2"])
    assert capsys.readouterr().out.splitlines()[2].split() == ["0", "0.927500", "0.855000", "1.000000"]


def test_sampling_follows_the_seed(answer, model):
    one, same, other = (
        answer("verify", model, "--horizon", 2, "--traces", 5000, "--seed", s) for s in (1, 1, 2)
    )
    assert one == same != other
    assert one["values"] == pytest.approx([0.9275, 0, 1], abs=one["margin"])


def test_repeated_rows_add_up_and_indices_may_be_floats(answer, model):
    rows = [[0.0, 0.0, 0.0, 0.4], [0, 0, 0, 0.5], [0, 0, 1, 0.1], [0, 1, 2, 1], [0, 1, 1, 0], [2, 0, 2, 1]]
    model.write_text(json.dumps(MODEL | {"transitions": rows, "unsafe_states": [1.0]}), encoding="utf-8-sig")
    assert answer("verify", model, "--horizon", 2)["values"] == pytest.approx([0.9275, 0, 1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n_states": 10**12}, "a model has 1 to 16777216 states"),
        ({"n_actions": 0}, "1 to 1024 actions"),
        ({"n_states": "many"}, "n_states: input should be a valid integer"),
        ({"transitions": [[0, 0, 0]]}, "transitions[0]: expected 4 numbers, got [0, 0, 0]"),
        ({"transitions": [[0, 0, 3, 1]]}, "transitions[0]: 3 is not a state from 0 to 2"),
        ({"transitions": [[0, 0, 0, 1], [-1, 0, 0, 1]]}, "transitions[1]: -1 is not a state"),
        ({"transitions": [[0, 0.5, 0, 1]]}, "transitions[0]: 0.5 is not an action"),
        ({"transitions": [[0, 0, 0, -0.5], [0, 0, 1, 1.5]]}, "transitions[0]: -0.5 is not a probability"),
        ({"transitions": [[0, 0, 0, float("nan")]]}, "transitions[0]: nan is not a probability"),
        ({"transitions": [[0, 0, 0, 0.9], [0, 1, 0, 1]]}, "state 0, action 0 sums to 0.9, not 1"),
        ({"transitions": [[0, 0, 0, 1]]}, "state 0, action 1 sums to 0, not 1"),
        ({"terminal_states": [0, 1, 2]}, "transitions[1] leaves state 0, which is terminal"),
        ({"policy": [[1, 0]]}, "policy: expected a row for each of 3 states, got 1"),
        ({"policy": [[1, 0], [1], [1, 0]]}, "policy[1]: expected 2 numbers"),
        ({"policy": [[1, 0], [1, 1], [1, 0]]}, "policy[1] sums to 2, not 1"),
        ({"unsafe_states": [3]}, "unsafe states[0]: 3 is not a state"),
        ({"unsafe_states": [10**30]}, "unsafe states[0]: 1e+30 is not a state"),
        ({"unsafe_states": [False, True, False]}, "unsafe_states[0]: input should be a valid number"),
        ({"unsafe_states": None}, "unsafe_states: input should be a valid list"),
    ],
)
def test_a_bad_model_is_refused(refusal, model, change, cause):
    model.write_text(json.dumps(MODEL | change))
    assert cause in refusal("verify", model, "--horizon", 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[" * 10**5, "not JSON"),
        (b"[]", "one JSON object"),
        (b"{}", "n_states: field required"),
    ],
    ids=["empty", "binary", "deep", "list", "bare"],
)
def test_a_bad_file_is_refused(refusal, model, content, cause):
    model.write_bytes(content)
    assert cause in refusal("verify", model, "--horizon", 2)


def test_bad_arguments_are_refused(refusal, model):
    assert "No such file" in refusal("verify", model.with_name("none.json"), "--horizon", 2)
    for horizon in (-1, 10**9):
        assert "horizon must be" in refusal("verify", model, "--horizon", horizon)
        assert "horizon must be" in refusal("verify", model, "--horizon", horizon, "--traces", 1)
    for traces in (0, 10**12):
        assert "traces must be" in refusal("verify", model, "--horizon", 2, "--traces", traces)
    assert "margin must lie" in refusal("bounds", "--margin", "nan")
    assert "margin must be below" in refusal("bounds", "--margin", 0.2, "--risk-limit", 0.1)
    assert "more samples than" in refusal("bounds", "--margin", 1e-300)
    assert "needs both" in refusal("bounds", "--states", 3)


def test_bounds(answer):
    ours = answer("bounds", "--states", 16, "--actions", 4, "--tolerance", 0.1)
    assert (ours["traces_on_true_system"], ours["traces_on_learned_model"]) == (328, 1309)
    assert ours["model_tolerance"] == pytest.approx(0.003)
    assert ours["visits_per_action"] == 242_105  # 25,600 × ln 12,800
    assert ours["negligible_probability"] == pytest.approx(0.1 / 64)
    assert answer("bounds", "--risk-limit", 0.01)["margin"] == pytest.approx(0.009)
