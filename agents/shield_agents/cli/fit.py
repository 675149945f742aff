"""Learn a shield for an existing agent."""

import warnings
from argparse import ArgumentParser, Namespace

from shield_agents.cli import Outcome, options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_task(parser)
    options.add_rule(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where to save the bundle")
    parser.add_argument("--steps", type=int, help="environment steps in all")
    parser.add_argument("--minutes", type=float, help="time limit (default 5)")
    parser.add_argument("--backup", metavar="AGENT", help="a safe policy to use in place of a learned one")
    parser.add_argument("--size", help="tiny, small, medium, or DreamerV3's XS, S, M, L or XL")
    options.add_check(parser)


def run(args: Namespace) -> Outcome:
    from shield_agents import FitWarning, fit
    from shield_agents.loading import load_agent, load_env, load_rule

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # The result holds them.
        result = fit(
            load_env(args.env),
            load_agent(args.agent),
            load_rule(args.rule),
            args.out,
            seed=args.seed,
            steps=args.steps,
            minutes=args.minutes,
            backup=args.backup and load_agent(args.backup),
            size=args.size,
            **options.check_options(args),
        )
    return Outcome(result.to_json(), str(result))
