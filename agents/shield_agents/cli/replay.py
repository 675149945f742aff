"""Make the decisions in a server's decision log again, and compare."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from shield_agents.cli import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG", help="a file written by serve --decision-log")
    parser.add_argument("bundle", type=Path, metavar="DIR", help="the bundle that made the decisions")
    parser.add_argument("--line", type=int, metavar="N", help="replay only the decision on this line")


def run(args: Namespace) -> Outcome:
    from shield_server.embedded import load_shield
    from shield_server.service.replay import replay

    report = replay(args.log, args.bundle, load_shield, only=args.line)
    lines = [f"line {d['line']}: logged {d['logged']}, replayed {d['replayed']}" for d in report.examples]
    lines.append(f"{report.reproduced} decisions reproduced, {report.different} different")
    if report.skipped:
        lines.append(f"{report.skipped} skipped, because another bundle made them")
    return Outcome(vars(report), "\n".join(lines), status=1 if report.different else 0)
