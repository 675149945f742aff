"""Making logged decisions again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shield_client import wire
from shield_client.errors import ShieldError, UsageError
from shield_client.interface import Decision, Shield
from shield_server.service.decision_log import read_entries

_EXAMPLES = 10
# A sum rounds differently in a batch than alone, and on another processor.
_TOLERANCE = 1e-3


@dataclass
class Report:
    """`skipped` counts the decisions of other bundles. `examples` holds the first few that differ."""

    reproduced: int = 0
    different: int = 0
    skipped: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


def replay(log: Path, bundle: Path, load: Callable[..., Shield], only: int | None = None) -> Report:
    """Ask `load(bundle, **settings)` each logged query, under the settings that it was logged with."""
    report = Report()
    settings, models = None, set()
    for entry in read_entries(log, only):
        if entry.settings != settings:
            settings = entry.settings
            shield = load(bundle, **settings)
            model = shield.describe().model
        if entry.decision.model != model:
            report.skipped += 1
            models.add(entry.decision.model)
            continue
        (outcome,) = shield.check_batch([entry.query])
        if isinstance(outcome, Decision) and _same(entry.decision, outcome):
            report.reproduced += 1
            continue
        report.different += 1
        if len(report.examples) < _EXAMPLES:
            example = {"line": entry.line, "logged": _shown(entry.decision), "replayed": _shown(outcome)}
            report.examples.append(example)
    if settings is None:
        raise UsageError(f"{log} holds no decision" + ("" if only is None else f" on line {only}"))
    if not report.reproduced + report.different:
        raise UsageError(f"{bundle} is the bundle {model}, but the decisions were made by {sorted(models)}")
    return report


def _same(one: Decision, other: Decision) -> bool:
    verdicts = [(d.overridden, d.reason, d.rule, d.traces, np.shape(d.action)) for d in (one, other)]
    numbers = [np.append(d.action, [d.risk, d.risk_bound]) for d in (one, other)]
    return verdicts[0] == verdicts[1] and np.allclose(numbers[0], numbers[1], rtol=0, atol=_TOLERANCE)


def _shown(outcome: Decision | ShieldError) -> dict[str, Any]:
    return {name: value for name, value in wire.outcome_to_wire(outcome).items() if name != "latent"}
