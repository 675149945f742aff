"""All rules of a set as one automaton, for solvers that work on explicit states."""

import math
from dataclasses import dataclass

import numpy as np

from shield_client.errors import UsageError
from shield_client.rules.ruleset import RuleSet
from shield_client.rules.tables import VIOLATION

MAX_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class Product:
    """The joint state of the rules' `states` is `states @ strides`. Joint state 0 is the start."""

    strides: np.ndarray
    after: np.ndarray
    """(letters, joint states): the next joint state. A violated rule starts afresh."""
    violated: np.ndarray
    """(letters, joint states, rules)"""

    @classmethod
    def of(cls, rules: RuleSet, model_size: int) -> "Product":
        """For a solver that keeps `model_size` numbers for each rule and joint state."""
        counts = [len(rule.table) for rule in rules.rules]
        cells = math.prod(counts) * len(counts) * max(model_size, rules.letters)
        if cells > MAX_CELLS:
            raise UsageError(f"the model and rules together need {cells} numbers, the limit is {MAX_CELLS}")
        states = np.indices(counts).reshape(len(counts), -1)
        targets = np.stack([rule.table[own].T for rule, own in zip(rules.rules, states, strict=True)], -1)
        strides = np.array([math.prod(counts[i + 1 :]) for i in range(len(counts))])
        return cls(strides, targets.clip(0) @ strides, targets == VIOLATION)
