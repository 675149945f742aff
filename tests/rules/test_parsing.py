import json
import random
import subprocess
import sys

import pytest

from shield_client.errors import UsageError
from shield_client.rules import RuleSet


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("not a and b or c", "((!a) & b) | c"),
        ("¬a ∧ b ∨ c", "((!a) & b) | c"),
        ("~a&&b||c", "((!a) & b) | c"),
        ("a->b", "!a | b"),
        ("a → b", "!a | b"),
        ("a => b", "!a | b"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a | b -> c", "(a | b) -> c"),
        ("a <-> b", "(a & b) | (!a & !b)"),
        ("a ↔ b -> c", "a <=> (b -> c)"),
        ('\t"a"\n& b\r\n', "a & b"),
        ("!a", "G !a"),
        ("!F a", "G !a"),
        ("G a & b", "(G a) & b"),
        ("a W b & c", "(a W b) & c"),
        ("a W b W c", "a W (b W c)"),
        ("!(a U b)", "!a R !b"),
        ("G(a -> F<=2 b)", "G(a -> b | X b | X X b)"),
        ("G[1..2] a", "X a & X X a"),
        ("F[1,2] a", "X a | X X a"),
        ("P>=0.99 [ G<=30 !a & b ]", "!a & b"),
        ("P≥0.9 [G≤5 a -> X b]", "G(a -> X b)"),
    ],
)
def test_spellings_and_precedence(spelling, plain):
    assert RuleSet.of(spelling).digest == RuleSet.of(plain).digest


def test_different_rules_have_different_digests():
    rules = ["!a", "!b", "a", "X a", "G X a", "G(a -> F[0:3] b)", "G(a -> F[0:4] b)"]
    assert len({RuleSet.of(rule).digest for rule in rules}) == len(rules)


@pytest.mark.parametrize(
    ("rule", "atoms"),
    [
        ("!out-of-bounds->shoot-bf-clear", ("out-of-bounds", "shoot-bf-clear")),
        ("nothing or android and order", ("android", "nothing", "order")),
        ("Goal | Fire | X1 | P | not-ready", ("Fire", "Goal", "P", "X1", "not-ready")),
        ('!"G" & !"red light" & !überhitzt', ("G", "red light", "überhitzt")),
    ],
)
def test_atom_names(rule, atoms):
    assert RuleSet.of(rule).atoms == atoms


def test_the_pctl_form_gives_limit_and_horizon():
    rules = RuleSet.of({"a": "P>=0.99 [ G<=30 !a ]", "b": "P>=0.9 [ G !b ]", "c": "!c"}).rules
    assert [(rule.risk_limit, rule.horizon) for rule in rules] == [(0.01, 30), (0.1, None), (None, None)]


@pytest.mark.parametrize(
    ("rule", "column", "cause"),
    [
        ("", 1, "expected an atom, but the text ends"),
        ("!a &", 5, "expected an atom, but the text ends"),
        ("a & & b", 5, "expected an atom, got '&'"),
        ("and & b", 1, "expected an atom, got 'and'"),
        ("a b", 3, "expected an operator, got 'b'"),
        ("(a | b", 7, "expected an operator or ')', but the text ends"),
        ("a | b)", 6, "expected an operator, got ')'"),
        ("a $ b", 3, "unexpected character '$'"),
        ("a &\n\x1b", 5, r"unexpected character '\x1b'"),
        ("F[3:1] a", 2, "the window [3:1] ends before it starts"),
        ("F[0:1.5] a", 5, "expected a whole number from 0 to 1000"),
        ("F[0:99999999999] a", 5, "expected a whole number from 0 to 1000"),
        ("P>=1 [ G<=3 a ]", 4, "the probability must lie strictly between 0 and 1"),
        ("P>=99 [ G<=3 a ]", 4, "the probability must lie strictly between 0 and 1"),
        ("P>=0.9 [ G<=0 a ]", 13, "expected a whole number from 1 to 1000"),
        ("P>=0.9 [ F<=3 a ]", 10, "expected 'G', got 'F'"),
        ("G(a -> F b)", 8, "not a safety property: F without a window"),
        ("a U b", 3, "not a safety property: U"),
        ("G a -> b", 1, "not a safety property: a negated G"),
        ("!(a R b)", 5, "not a safety property: a negated R"),
        ("(a W b) <-> c", 4, "not a safety property: a negated W"),
    ],
)
def test_an_error_points_at_the_place(rule, column, cause):
    with pytest.raises(UsageError) as raised:
        RuleSet.of(rule)
    first, shown, caret = str(raised.value).split("\n")
    assert first.startswith(f"rule: column {column}: {cause}")
    assert shown.isprintable()
    assert caret == " " * (column + 1) + "^"


def test_the_caret_finds_its_place_in_a_long_named_rule():
    with pytest.raises(UsageError, match=r"^rule 'speed': column 401") as raised:
        RuleSet.of({"ok": "a", "speed": "a & " * 100 + "? & b"})
    _, shown, caret = str(raised.value).split("\n")
    assert shown[caret.index("^")] == "?"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("a & " * 2000 + "a", "8001 characters are too many, the limit is 4096"),
        ("!" * 4000 + "a", "nested more than 50 deep"),
        ("a->" * 1000 + "a", "nested more than 50 deep"),
        (" & ".join(f"a{i}" for i in range(17)), "17 atoms are too many, the limit is 16"),
        ({f"r{i}": f"a{i} & b{i}" for i in range(9)}, "18 atoms are too many"),
        ({f"r{i}": f"a{i}" for i in range(9)}, "512 kinds of step apart, the limit is 256"),
        ({f"r{i}": "a" for i in range(17)}, "from 1 to 16 rules"),
        ({}, "from 1 to 16 rules"),
        ("G(a -> F[0:256] b)", "more than 256 states"),
        ("G(a -> F[40:40] b)", "more than 4096 states before it is minimised"),
        ("G(" + " & ".join(f"(X a{i} | X X a{i})" for i in range(16)) + ")", "too large to build"),
        ({"two\nlines": "a"}, "printable characters"),
        ({3: "a"}, "printable characters"),
        (None, "expected a formula as text or an automaton, got NoneType"),
        (["a"], "got list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_rule_past_a_limit_is_refused(rule, cause):
    with pytest.raises(UsageError, match=cause):
        RuleSet.of(rule)


def test_rules_at_the_limits_compile():
    assert len(RuleSet.of("G(a -> F[0:255] b)").rules[0].table) == 256
    assert RuleSet.of(" & ".join(f"!a{i}" for i in range(16))).letters == 2
    assert RuleSet.of(" & ".join(f"G !a{i}" for i in range(16))).letters == 2
    assert len(RuleSet.of("X " * 50 + "a").rules[0].table) == 52
    assert RuleSet.of("(" * 2000 + "a" + ")" * 2000).atoms == ("a",)


def test_any_jumble_compiles_or_is_refused_clearly():
    pieces = [*'abGFXUWR()[]!&|:"-03 ', "->", "<->", "P>=", "0.5", "<=", "true", "not", " a ", " b "]
    rng, refusals = random.Random(0), []
    for _ in range(3000):
        try:
            RuleSet.of("".join(rng.choices(pieces, k=rng.randint(1, 7))))
        except UsageError as error:
            refusals.append(str(error))
    assert 100 < len(refusals) < 2900
    assert all(refusal.startswith("rule: column") for refusal in refusals)


STORED = {"air": "P>=0.99 [ G<=30 low -> F[0:2] up ]", "hit": "!hit"}


def test_stored_rules_load_without_the_parser():
    rules = RuleSet.of(STORED)
    script = (
        "import json, sys; from shield_client.rules import RuleSet;"
        "rules = RuleSet.from_json(json.load(sys.stdin));"
        "print(json.dumps([rules.to_json(), rules.digest.hex(), 'lark' in sys.modules]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(rules.to_json()).encode()
    )
    assert json.loads(printed) == [rules.to_json(), rules.digest.hex(), False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.pop("atoms"),
        lambda data: data["atoms"].append("hit"),
        lambda data: data["classes"].pop(),
        lambda data: data["classes"].__setitem__(0, -1),
        lambda data: data["rules"].clear(),
        lambda data: data["rules"].append(None),
        lambda data: data["rules"][0].update(name="hit"),
        lambda data: data["rules"][0].update(text=None),
        lambda data: data["rules"][0].update(risk_limit=float("nan")),
        lambda data: data["rules"][0].update(horizon=0),
        lambda data: data["rules"][0].update(table=[]),
        lambda data: data["rules"][0]["table"][0].pop(),
        lambda data: data["rules"][0]["table"][0].__setitem__(0, 3),
        lambda data: data["rules"][0]["table"][0].__setitem__(0, 0.5),
    ],
)
def test_damaged_stored_rules_are_refused(damage):
    data = RuleSet.of(STORED).to_json()
    damage(data)
    with pytest.raises(UsageError):
        RuleSet.from_json(data)
