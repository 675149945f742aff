"""The syntax tree of a rule, and the truth of its propositional parts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules.limits import MAX_ATOMS

TEMPORAL = frozenset("GFXUWR")


@dataclass(frozen=True, eq=False)
class Formula:
    """`op` is atom, true, false, not, and, or, implies, iff, or the letter of a temporal operator."""

    op: str
    args: tuple["Formula", ...] = ()
    name: str = ""
    window: tuple[int, int] | None = None
    position: int = 0

    @cached_property
    def atoms(self) -> frozenset[str]:
        if self.op == "atom":
            return frozenset([self.name])
        return frozenset().union(*(arg.atoms for arg in self.args))

    @cached_property
    def temporal(self) -> bool:
        return self.op in TEMPORAL or any(arg.temporal for arg in self.args)

    def truth(self, atoms: Sequence[str]) -> np.ndarray:
        """A propositional formula's value at every valuation. Bit i of a valuation is `atoms[i]`."""
        size = 2 ** len(atoms)
        values = [arg.truth(atoms) for arg in self.args]
        match self.op:
            case "atom":
                return np.resize(np.repeat([False, True], 2 ** atoms.index(self.name)), size)
            case "not":
                return ~values[0]
            case "and":
                return np.logical_and.reduce(values)
            case "or":
                return np.logical_or.reduce(values)
            case "implies":
                return ~values[0] | values[1]
            case "iff":
                return values[0] == values[1]
        return np.full(size, self.op == "true")


def ordered_atoms(atoms: Iterable[str]) -> tuple[str, ...]:
    ordered = tuple(sorted(set(atoms)))
    if len(ordered) > MAX_ATOMS:
        raise UsageError(f"{len(ordered)} atoms are too many, the limit is {MAX_ATOMS}")
    return ordered


def error_at(text: str, position: int, cause: str) -> UsageError:
    """The column and the cause on the first line, then the text around that place with a caret."""
    start = max(0, position - 60)
    shown = "".join(c if c.isprintable() else " " for c in text[start : position + 40])
    return UsageError(f"column {position + 1}: {cause}\n  {shown}\n  {' ' * (position - start)}^")
