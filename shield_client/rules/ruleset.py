"""Named rules over one alphabet, ready to be stepped."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules.automaton import Automaton
from shield_client.rules.formula import ordered_atoms
from shield_client.rules.limits import (
    MAX_ATOMS,
    MAX_BOUND,
    MAX_FILE,
    MAX_LETTERS,
    MAX_NAME,
    MAX_RULES,
    MAX_STATES,
)
from shield_client.rules.progression import compile_formula
from shield_client.rules.tables import VIOLATION, Monitor, group_valuations

LONE_NAME = "rule"


@dataclass(frozen=True, eq=False)
class Rule:
    """`table[state, letter]` is the next state, or VIOLATION. State 0 is the start."""

    name: str
    text: str
    table: np.ndarray
    risk_limit: float | None = None
    horizon: int | None = None

    @property
    def can_be_violated(self) -> bool:
        return bool((self.table == VIOLATION).any())

    @property
    def can_be_kept(self) -> bool:
        return bool((self.table[0] != VIOLATION).any())


@dataclass(frozen=True, eq=False)
class RuleSet:
    """Rules that read the same letters. A letter is a class of valuations that no rule tells apart.

    `classes[valuation]` is its letter, where bit i of a valuation says whether `atoms[i]` holds.
    """

    rules: tuple[Rule, ...]
    atoms: tuple[str, ...]
    classes: np.ndarray

    @classmethod
    def of(cls, rule: "RuleLike") -> "RuleSet":
        """From a formula, an automaton or a mapping of names to those: as objects, JSON text or a file."""
        if isinstance(rule, RuleSet):
            return rule
        source = _read(rule) if isinstance(rule, PathLike) else _decoded(rule)
        named = source if isinstance(source, Mapping) and not _is_automaton(source) else {LONE_NAME: source}
        _require_names(list(named))
        rules, monitors = zip(*(_compile(name, one) for name, one in named.items()), strict=True)
        atoms = ordered_atoms(atom for monitor in monitors for atom in monitor.atoms)
        own_letters = [_letters_over(monitor, atoms) for monitor in monitors]
        classes, examples = group_valuations(own_letters)
        if len(examples) > MAX_LETTERS:
            raise UsageError(
                f"the rules tell {len(examples)} kinds of step apart, the limit is {MAX_LETTERS}"
            )
        pairs = zip(rules, own_letters, strict=True)
        return cls(tuple(replace(r, table=r.table[:, own[examples]]) for r, own in pairs), atoms, classes)

    def to_json(self) -> dict[str, Any]:
        rules = [vars(rule) | {"table": rule.table.tolist()} for rule in self.rules]
        return {"rules": rules, "atoms": list(self.atoms), "classes": self.classes.tolist()}

    @classmethod
    def from_json(cls, data: Any) -> "RuleSet":
        _require(isinstance(data, Mapping) and set(data) == {"rules", "atoms", "classes"}, "keys")
        atoms, rules = data["atoms"], data["rules"]
        _require(isinstance(atoms, list) and all(isinstance(atom, str) for atom in atoms), "atoms")
        _require(len(set(atoms)) == len(atoms) <= MAX_ATOMS, "atoms")
        _require(_integers(data["classes"], 2 ** len(atoms), 0, MAX_LETTERS), "classes")
        letters = max(data["classes"]) + 1
        _require(isinstance(rules, list), "rules")
        loaded = tuple(_load_rule(rule, letters) for rule in rules)
        _require_names([rule.name for rule in loaded])
        return cls(loaded, tuple(atoms), np.array(data["classes"]))

    @cached_property
    def digest(self) -> bytes:
        """Equal for rule sets whose automaton states mean the same, whatever their spelling or limits."""
        content = json.dumps([self.atoms, self._classes, self._tables])
        return hashlib.blake2b(content.encode(), digest_size=8).digest()

    @property
    def texts(self) -> dict[str, str]:
        """`RuleSet.of` gives the same rules back from these."""
        return {rule.name: rule.text for rule in self.rules}

    @property
    def letters(self) -> int:
        return int(self.rules[0].table.shape[1])

    @cached_property
    def temporal(self) -> bool:
        return any(len(rule.table) > 1 for rule in self.rules)

    @cached_property
    def start(self) -> tuple[int, ...]:
        return (0,) * len(self.rules)

    def reported_name(self, index: int) -> str | None:
        """The name that a decision gives for a rule. A lone rule that nobody named has none."""
        return None if list(self.texts) == [LONE_NAME] else self.rules[index].name

    def letter(self, labels: Iterable[str]) -> int:
        """Labels that no rule mentions are ignored."""
        valuation = 0
        for label in labels:
            valuation |= self._bits.get(label, 0)
        return self._classes[valuation]

    def letters_of(self, holds: np.ndarray) -> np.ndarray:
        """The letters of truth values with shape (..., atoms)."""
        return self.classes[np.asarray(holds, dtype=bool) @ (1 << np.arange(len(self.atoms)))]

    def advance(self, states: Sequence[int], letter: int) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """Each rule's next state, and whether it was violated. A violated rule starts afresh."""
        targets = [table[state][letter] for table, state in zip(self._tables, states, strict=True)]
        return tuple([max(target, 0) for target in targets]), tuple([target < 0 for target in targets])

    # Single steps run in the control loop, where lists are several times quicker to index than arrays.
    @cached_property
    def _bits(self) -> dict[str, int]:
        return {atom: 1 << i for i, atom in enumerate(self.atoms)}

    @cached_property
    def _classes(self) -> list[int]:
        return self.classes.tolist()

    @cached_property
    def _tables(self) -> list[list[list[int]]]:
        return [rule.table.tolist() for rule in self.rules]


RuleLike = str | Automaton | Mapping[str, Any] | PathLike[str] | RuleSet


def _read(path: PathLike[str]) -> Any:
    with open(path, "rb") as file:
        return _from_json(file.read(MAX_FILE + 1), str(path))


def _decoded(source: Any) -> Any:
    """No formula starts with a brace."""
    is_json = isinstance(source, str) and source.lstrip().startswith("{")
    return _from_json(source, "the rule's text") if is_json else source


def _from_json(content: str | bytes, origin: str) -> Any:
    if len(content) > MAX_FILE:
        raise UsageError(f"{origin} is too large, the limit is {MAX_FILE} bytes")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON keeps the last of two equal keys, which would silently drop a rule."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


def _is_automaton(source: Mapping[str, Any]) -> bool:
    return isinstance(source.get("transitions"), Mapping)


def _require_names(names: list[Any]) -> None:
    if not 1 <= len(names) <= MAX_RULES:
        raise UsageError(f"there must be from 1 to {MAX_RULES} rules, got {len(names)}")
    for name in names:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
            raise UsageError(f"a rule's name must be 1 to {MAX_NAME} printable characters, got {name!r:.80}")
        if names.count(name) > 1:
            raise UsageError(f"two rules are named {name!r}")


def _compile(name: str, source: Any) -> tuple[Rule, Monitor]:
    from shield_client.rules.parser import parse

    try:
        source = _decoded(source)
        if isinstance(source, str):
            formula, risk_limit, horizon = parse(source)
            monitor = compile_formula(formula, source)
            return Rule(name, source, monitor.table, risk_limit, horizon), monitor
        if not isinstance(source, Automaton | Mapping):
            raise UsageError(f"expected a formula as text or an automaton, got {type(source).__name__}")
        automaton = source if isinstance(source, Automaton) else Automaton.from_json(source)
        monitor = automaton.compile()
    except UsageError as error:
        raise UsageError(f"{'rule' if name == LONE_NAME else f'rule {name!r}'}: {error}") from None
    return Rule(name, json.dumps(automaton.to_json(), ensure_ascii=False), monitor.table), monitor


def _letters_over(monitor: Monitor, atoms: tuple[str, ...]) -> np.ndarray:
    """The monitor's own letter at each valuation of `atoms`, which include its own."""
    valuations = np.arange(2 ** len(atoms))
    own = np.zeros_like(valuations)
    for i, atom in enumerate(monitor.atoms):
        own |= (valuations >> atoms.index(atom) & 1) << i
    return monitor.classes[own]


def _require(valid: bool, field: str) -> None:
    if not valid:
        raise UsageError(f"the stored rules are damaged: bad {field}")


def _integers(values: Any, count: int, least: int, bound: int) -> bool:
    right_size = isinstance(values, list) and len(values) == count
    return right_size and all(type(value) is int and least <= value < bound for value in values)


def _load_rule(data: Any, letters: int) -> Rule:
    _require(isinstance(data, Mapping) and set(data) == set(Rule.__dataclass_fields__), "keys of a rule")
    table, limit, horizon = data["table"], data["risk_limit"], data["horizon"]
    _require(isinstance(data["text"], str), "text")
    _require(isinstance(table, list) and 1 <= len(table) <= MAX_STATES, "table")
    _require(all(_integers(row, letters, VIOLATION, len(table)) for row in table), "table")
    _require(limit is None or (isinstance(limit, float) and 0 < limit < 1), "risk_limit")
    _require(horizon is None or _integers([horizon], 1, 1, MAX_BOUND + 1), "horizon")
    return Rule(data["name"], data["text"], np.array(table), limit, horizon)
