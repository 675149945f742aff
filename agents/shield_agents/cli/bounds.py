"""Sample sizes from the theorems."""

import argparse
from typing import Any

from shield_agents.cli import Outcome
from shield_client.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--risk-limit", type=float, help="Δ, the limit on a decision's risk (default 0.1)")
    parser.add_argument("--margin", type=float, help="ε, the error allowed in an estimate (default 0.9·Δ)")
    parser.add_argument(
        "--error-rate", type=float, default=0.01, help="δ, how often ε may be exceeded (default 0.01)"
    )
    parser.add_argument("--horizon", type=int, default=15, help="steps in a trace (default 15)")
    parser.add_argument("--states", type=int, help="states of a counted model, for theorem 3")
    parser.add_argument("--actions", type=int, help="actions of a counted model, for theorem 3")
    parser.add_argument("--tolerance", type=float, help="α of theorem 3 (default: what theorem 2 needs)")


def run(args: argparse.Namespace) -> Outcome:
    from shield_server.check import theorems
    from shield_server.check.settings import CheckSettings

    margin, error_rate = args.margin, args.error_rate
    if margin is None or args.risk_limit is not None:  # The theorems themselves do not depend on Δ.
        _, margin = CheckSettings(args.risk_limit, margin).limits(None)
    tolerance = theorems.model_tolerance(margin, args.horizon)
    data: dict[str, Any] = {
        "margin": margin,
        "error_rate": error_rate,
        "horizon": args.horizon,
        "traces_on_true_system": theorems.traces_on_true_system(margin, error_rate),
        "traces_on_learned_model": theorems.traces_on_learned_model(margin, error_rate),
        "model_tolerance": tolerance,
    }
    lines = [
        f"To estimate bounded safety within {margin:g}, except with probability {error_rate:g}:",
        f"  theorem 1: {data['traces_on_true_system']:,} traces of the true system",
        f"  theorem 2: {data['traces_on_learned_model']:,} traces of {args.horizon} steps in a model "
        f"within total variation {tolerance:.3g} at each state",
    ]
    if (args.states, args.actions, args.tolerance) != (None, None, None):
        if args.states is None or args.actions is None:
            raise UsageError("theorem 3 needs both --states and --actions")
        size = (args.states, args.actions, tolerance if args.tolerance is None else args.tolerance)
        visits, rare = theorems.visits_per_action(*size, error_rate), theorems.negligible_probability(*size)
        data |= {"tolerance": size[2], "visits_per_action": visits, "negligible_probability": rare}
        lines += [
            f"For a counted model within {size[2]:.3g} at a state:",
            f"  theorem 3: {visits:,} tries there of each action with probability at least {rare:.3g}",
        ]
    return Outcome(data, "\n".join(lines))
