"""What `fit` tells the user about a rule, its data and the result."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shield_agents.replay import Replay
from shield_agents.summary import Evaluation
from shield_client.errors import UsageError
from shield_client.rules import RuleSet
from shield_server.check.settings import CheckSettings


class FitWarning(UserWarning):
    """The shield was saved, but should not be trusted without a closer look."""


@dataclass(frozen=True)
class FitResult:
    path: Path
    settings: CheckSettings
    steps: int
    """Environment steps in all, those of the evaluation included."""
    violations: int
    """Violating steps among them."""
    seconds: float
    evaluation: Evaluation | None
    warnings: tuple[str, ...]

    def figures(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "violations": self.violations,
            "seconds": round(self.seconds, 1),
            "evaluation": self.evaluation and self.evaluation.to_json(),
            "warnings": list(self.warnings),
        }

    def to_json(self) -> dict[str, Any]:
        return {"path": str(self.path), "settings": vars(self.settings)} | self.figures()

    def cost(self) -> str:
        effort = f"{self.seconds:.0f} s and {self.steps:,} steps"
        return f"Fitting took {effort}, and cost {self.violations:,} violations."

    def __str__(self) -> str:
        lines = [
            f"Saved the shield in {self.path}.",
            self.cost(),
            *([str(self.evaluation)] if self.evaluation else []),
        ]
        return "\n".join([*lines, *(f"WARNING: {warning}" for warning in self.warnings)])


def require_meaningful(rules: RuleSet) -> None:
    for rule in rules.rules:
        if not (rule.can_be_violated and rule.can_be_kept):
            never = "kept" if rule.can_be_violated else "violated"
            raise UsageError(f"the rule {rule.text!r} can never be {never}")


def _seen(replay: Replay) -> str:
    return f"the labels seen are: {', '.join(map(repr, sorted(replay.atoms)[:20])) or 'none'}"


def require_known_atoms(rules: RuleSet, replay: Replay) -> None:
    """An atom that never held, beside a similar one that did, is a slip of the keyboard."""
    unused = {atom.lower(): atom for atom in replay.atoms - set(rules.atoms)}
    for atom in sorted(set(rules.atoms) - replay.atoms):
        for similar in difflib.get_close_matches(atom.lower(), unused, 1, 0.8):
            if [c for c in atom if c.isdigit()] == [c for c in similar if c.isdigit()]:
                raise UsageError(
                    f"the rule's atom {atom!r} was never seen; did you mean {unused[similar]!r}?"
                )


def require_violations(rules: RuleSet, replay: Replay) -> None:
    """A model that never saw a violation would approve everything."""
    violated = replay.follow(rules)[2]
    if not violated.any():
        raise UsageError(
            f"no violation of {' or '.join(map(repr, rules.texts.values()))} occurred in "
            f"{len(replay):,} steps, so there is nothing to learn from ({_seen(replay)}); "
            "check the labels, or allow more steps"
        )
    if violated[~replay["first"]].any(1).all():
        raise UsageError(f"every step violates the rule, so there is nothing to learn from ({_seen(replay)})")


def data_warnings(rules: RuleSet, replay: Replay) -> list[str]:
    unseen = [
        f"the atom {atom!r} was never seen, so the shield knows nothing about it ({_seen(replay)})"
        for atom in rules.atoms
        if atom not in replay.atoms
    ]
    counts = replay.follow(rules)[2].sum(0)
    scarce = [
        f"the data holds only {count} violations of {rule.text!r}, too few to learn where they happen"
        for rule, count in zip(rules.rules, counts, strict=True)
        if count < 10
    ]
    return unseen + scarce


def result_warnings(evaluation: Evaluation) -> list[str]:
    before, after = evaluation.unshielded, evaluation.shielded
    counts = (
        f"{after.violations.mean:.2f} violations an episode with it, {before.violations.mean:.2f} without"
    )
    warnings = []
    if after.violations.mean >= before.violations.mean:
        warnings.append(f"the shield did not help: {counts}")
    elif after.violations.mean > before.violations.mean / 2:
        warnings.append(f"the shield did not help much: {counts}")
    if after.episodes < 5:
        warnings.append(f"the evaluation had only {after.episodes} shielded episodes; run evaluate for more")
    if after.override_rate.mean > 0.6:
        warnings.append(f"the shield takes over: it overrode {after.override_rate.mean:.0%} of the steps")
    if before.total_reward.mean - after.total_reward.mean > abs(before.total_reward.mean) / 2:
        returns = f"{before.total_reward.mean:.3g} to {after.total_reward.mean:.3g}"
        warnings.append(f"the shield cut the return from {returns}")
    return warnings
