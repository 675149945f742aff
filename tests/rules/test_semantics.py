import random

import numpy as np
import pytest

from shield_client.rules import RuleSet
from tests.rules.formulas import STEPS, holds, random_rule, text, violations


def test_automata_agree_with_the_definitions_on_infinite_traces():
    rng, kept = random.Random(0), []
    for _ in range(300):
        formula = random_rule(rng)
        rules = RuleSet.of(text(formula))
        for _ in range(20):
            stem, loop = rng.choices(STEPS, k=rng.randrange(5)), rng.choices(STEPS, k=rng.randint(1, 3))
            trace = stem + loop * (len(rules.rules[0].table) + 1)  # long enough for a state to repeat
            kept.append(holds(formula, stem, loop))
            assert kept[-1] == (not violations(rules, trace)), (text(formula), stem, loop)
    assert 0.2 < np.mean(kept) < 0.8


def test_named_rules_behave_as_they_do_alone():
    rng = random.Random(1)
    for _ in range(30):
        texts = {name: text(random_rule(rng)) for name in "xyz"}
        together, trace = RuleSet.of(texts), rng.choices(STEPS, k=40)
        states, fired = together.start, []
        for labels in trace:
            states, violated = together.advance(states, together.letter(labels))
            fired.append(violated)
        for column, alone in zip(np.array(fired).T, texts.values(), strict=True):
            assert np.flatnonzero(column).tolist() == violations(RuleSet.of(alone), trace)


def test_a_bare_formula_means_always():
    rules = RuleSet.of("!collision & (red_light -> stop)")
    trace = [set(), {"red_light"}, {"red_light", "stop", "other"}, {"collision"}, {"collision"}]
    assert violations(rules, trace) == [1, 3, 4]
    assert (rules.letters, rules.temporal) == (2, False)


def test_bounded_response_counts_from_the_trigger_and_restarts():
    rules = RuleSet.of("G(low_oxygen -> F[0:20] surface)")
    assert rules.temporal
    assert rules.rules[0].table.shape == (21, 3)
    assert violations(rules, [{"low_oxygen"}] * 20 + [{"surface"}]) == []
    assert violations(rules, [{"low_oxygen"}] + [set()] * 60) == [20]
    assert violations(rules, [{"low_oxygen"}] * 60) == [20, 41]


def test_a_violation_is_reported_once_it_is_inevitable():
    assert violations(RuleSet.of("G(a -> X X b) & G(a -> X X !b)"), [set(), {"a"}, set(), set()]) == [1]


@pytest.mark.parametrize(
    ("rule", "can_be_violated", "can_be_kept"),
    [
        ("!a", True, True),
        ("a | !a", False, True),
        ("G(a -> F[0:3] a)", False, True),
        ("a & !a", True, False),
        ("G a & F[2:9] !a", True, False),
    ],
)
def test_trivial_rules_can_be_told(rule, can_be_violated, can_be_kept):
    (compiled,) = RuleSet.of(rule).rules
    assert (compiled.can_be_violated, compiled.can_be_kept) == (can_be_violated, can_be_kept)


def test_letters_of_agrees_with_letter():
    rules = RuleSet.of({"one": "G(c -> X a)", "two": "a | !b"})
    truth = np.array([[atom in step for atom in rules.atoms] for step in STEPS])
    assert rules.letters_of(truth).tolist() == [rules.letter(step) for step in STEPS]
    assert rules.letters == 6  # a, or else b or not, each with and without c
