"""Bounded safety of an explicit model, exact or sampled by the shield's own engine."""

import argparse
import sys
from typing import Any

from shield_agents.cli import Outcome

_SHOWN_STATES = 20
_SHOWN_ACTIONS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.json", help="transitions, a policy and the unsafe states")
    parser.add_argument("--horizon", type=int, required=True, help="steps to look ahead")
    parser.add_argument("--traces", type=int, help="sample this many traces of each state and action")
    parser.add_argument(
        "--error-rate", type=float, default=0.01, help="δ of the margin reported with --traces (default 0.01)"
    )


def run(args: argparse.Namespace) -> Outcome:
    from shield_server.check.theorems import sampling_margin
    from shield_server.exact.files import RULE, load_mdp
    from shield_server.exact.safety import bounded_safety

    mdp = load_mdp(args.model)
    data: dict[str, Any] = {"horizon": args.horizon}
    title = f"Probability of staying safe for {args.horizon} steps"
    if args.traces is None:
        safety = bounded_safety(mdp, RULE, args.horizon)
        title += ", exact"
    else:
        from shield_server.exact.sampled import sampled_safety

        margin = sampling_margin(args.traces, args.error_rate)
        safety = sampled_safety(mdp, RULE, args.horizon, args.traces, args.seed, _show_progress)
        data |= {"traces": args.traces, "margin": margin, "error_rate": args.error_rate}
        title += f"; each is within {margin:.3g}, except with probability {args.error_rate:g}"
    data |= {"values": safety.values[:, 0].tolist(), "action_values": safety.action_values[..., 0].tolist()}
    return Outcome(data, "\n".join([title, *_table(data["values"], data["action_values"])]))


def _show_progress(share: float) -> None:
    if sys.stderr.isatty():
        print(f"\rsampling {share:4.0%}", end="\n" if share >= 1 else "", file=sys.stderr, flush=True)


def _table(values: list[float], action_values: list[list[float]]) -> list[str]:
    actions = min(len(action_values[0]), _SHOWN_ACTIONS)
    rows = [["state", "policy", *(f"action {action}" for action in range(actions))]]
    for state, value in enumerate(values[:_SHOWN_STATES]):
        rows.append([str(state), *(f"{number:.6f}" for number in [value, *action_values[state][:actions]])])
    lines = ["".join(f"{cell:>10}" for cell in row) for row in rows]
    if len(values) > _SHOWN_STATES or actions < len(action_values[0]):
        lines.append(f"--json gives all {len(values):,} states and their actions")
    return lines
