import json

import pytest

from shield_client.errors import UsageError
from shield_client.rules import Automaton, RuleSet
from tests.rules.formulas import violations

# "The door opens only after an even number of ticks": counting modulo two is beyond LTL.
PARITY = {
    "start": "even",
    "bad": ["jammed"],
    "transitions": {
        "even": {"tick": "odd", "else": "even"},
        "odd": {"else": "odd", "open": "jammed", "tick & !open": "even"},
    },
}


def test_an_automaton_as_object_json_or_file(tmp_path):
    path = tmp_path / "door.json"
    path.write_text(json.dumps(PARITY), encoding="utf-8-sig")
    trace = [{"open"}, {"tick"}, {"tick"}, {"open"}, {"tick"}, set(), {"open"}, {"open"}]
    for form in (Automaton(**PARITY), PARITY, json.dumps(PARITY), path, {"door": PARITY, "other": "!fire"}):
        rules = RuleSet.of(form)
        assert violations(rules, trace) == [6]
        assert RuleSet.of(rules.texts).to_json() == rules.to_json()


def test_spare_unreachable_and_doomed_states_go():
    transitions = {
        "idle": {"a": "due", "else": "spare"},
        "spare": {"a": "due", "!a": "idle"},
        "due": {"!b": "doomed", "a & b": "due", "else": "idle"},
        "doomed": {"true": "failed"},
        "unreachable": {"else": "due"},
    }
    rules = RuleSet.of(Automaton("idle", transitions, {"failed"}))
    assert rules.digest == RuleSet.of("G(a -> X b)").digest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": "nowhere"}, "start must be a state"),
        ({"start": "jammed"}, "start must be a state"),
        ({"bad": "jammed"}, "bad must be a list"),
        ({"bad": []}, "'odd' leads to 'jammed', which is not defined"),
        ({"accepting": []}, "exactly the keys start, transitions and bad"),
        ({"transitions": {"even": ["a"]}}, "'even' must map guards to state names"),
        ({"transitions": {"even": {"a": "even"}}}, r"'even' has no next state .* labels \[\]"),
        ({"transitions": {"even": {"a": "even", "b": "jammed"}}}, r"two next states .* \['a', 'b'\]"),
        ({"transitions": {"even": {"X a": "even"}}}, "guard 'X a' has a temporal operator"),
        ({"transitions": {"even": {"a &": "even"}}}, "guard 'a &', column 4"),
    ],
)
def test_a_bad_automaton_is_refused(change, cause):
    with pytest.raises(UsageError, match=cause):
        RuleSet.of(PARITY | change)


def test_a_large_automaton_is_refused():
    counter = {str(i): {"a": str(i + 1), "else": str(i)} for i in range(300)}
    with pytest.raises(UsageError, match="more than 256 states"):
        RuleSet.of(Automaton("0", counter, ["300"]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("!a", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"x": "!a", "x": "!b"}', "the key 'x' appears twice"),
        (" " * 2**21, "too large, the limit is"),
    ],
    ids=["text", "deep", "repeated", "large"],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    path = tmp_path / "rules.json"
    path.write_text(content)
    with pytest.raises(UsageError, match=cause):
        RuleSet.of(path)
