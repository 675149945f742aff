"""Train a CartPole agent, fit a shield, serve it, and compare over HTTP."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from shield_agents.cli import Outcome, options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default runs/demo"
    )
    parser.add_argument("--episodes", type=options.positive, default=8, help="for each row (default 8)")
    parser.add_argument("--steps", type=int, help="environment steps for the fit")


def run(args: Namespace) -> Outcome:
    from shield_agents.demo import demonstrate

    say = partial(print, file=sys.stderr, flush=True)
    fitted, evaluation, page = demonstrate(args.out, args.episodes, args.steps, args.seed, say)
    text = (
        f"{fitted.cost()}\n\n{evaluation}\n\nOpen {page} to see what it did.\n"
        f"Serve it again with: dreamshield serve {fitted.path}"
    )
    return Outcome({"fit": fitted.to_json(), "report": str(page)} | evaluation.to_json(), text)
