"""Spot as an oracle. It is GPL, so only its programs are called, and only from here."""

import os
import random
import shutil
import subprocess

import pytest

from shield_client.errors import UsageError
from shield_client.rules import VIOLATION, RuleSet
from tests.rules.formulas import STEPS, random_formula, random_rule, text


@pytest.fixture(scope="module")
def spot():
    folder = os.environ.get("SPOT_BIN")
    if not shutil.which("ltl2tgba", path=folder):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Spot's programs are not on PATH or in SPOT_BIN")

    def run(program, *arguments, lines):
        command = [shutil.which(program, path=folder), *arguments]
        done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, timeout=600)
        assert not done.stderr
        return done.stdout

    return run


def read_monitor(hoa):
    """The start state and, for each state, its next state on each step, from the HOA format."""
    header, body = hoa.split("--BODY--")
    fields = dict(line.split(": ", 1) for line in header.strip().splitlines())
    atoms = [name.strip('"') for name in fields["AP"].split()[1:]]

    def true(literal, step):
        return literal == "t" or (atoms[int(literal.lstrip("!"))] in step) != literal.startswith("!")

    states = []
    for block in body.split("State:")[1:]:
        states.append({})
        for edge in block.splitlines()[1:]:
            guard, target = edge[1:].split("] ")
            for step in STEPS:
                if any(all(true(x, step) for x in term.split("&")) for term in guard.split(" | ")):
                    states[-1][step] = int(target)
    return int(fields["Start"]), states


def test_our_automata_are_spots_minimal_monitors(spot):
    rng = random.Random(2)
    formulas = [text(random_rule(rng)) for _ in range(500)] + ["G(a -> F[0:20] b)", "G(a -> G[3:9] b)"]
    monitors = spot("ltl2tgba", "--monitor", "--deterministic", "-F-", lines=formulas).split("--END--")[:-1]
    sizes = []
    for formula, hoa in zip(formulas, monitors, strict=True):
        rules, (start, theirs) = RuleSet.of(formula), read_monitor(hoa)
        ours, pairs = rules.rules[0].table, [(0, start)]
        for our_state, their_state in pairs:
            for step in STEPS:
                pair = (ours[our_state, rules.letter(step)], theirs[their_state].get(step, VIOLATION))
                assert (pair[0] == VIOLATION) == (pair[1] == VIOLATION), formula
                if pair[0] != VIOLATION and pair not in pairs:
                    pairs.append(pair)
        assert len(ours) == len(theirs), formula
        sizes.append(len(ours))
    assert sum(size > 3 for size in sizes) > 100


def test_whatever_spot_calls_unsafe_is_refused(spot):
    rng = random.Random(3)
    formulas = [f"X {text(random_formula(rng, 3, sign=rng.choice([1, -1])))}" for _ in range(300)]
    unsafe = spot("ltlfilt", "--safety", "--invert-match", "--format=%L", lines=formulas).split()
    assert len(unsafe) > 40
    for line in unsafe:
        with pytest.raises(UsageError, match="not a safety property"):
            RuleSet.of(formulas[int(line) - 1])
