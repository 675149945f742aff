"""Learn a shield for a new rule from an earlier fit's data, with no environment steps."""

import warnings
from argparse import ArgumentParser, Namespace

from shield_agents.cli import Outcome, options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="DIR", help="a bundle with its replay beside it")
    parser.add_argument("--rule", required=True, help="a formula or a JSON file of rules")
    parser.add_argument("--out", required=True, metavar="DIR", help="where to save the new bundle")
    parser.add_argument("--minutes", type=float, help="time limit (default 5)")
    options.add_check(parser)


def run(args: Namespace) -> Outcome:
    from shield_agents import FitWarning, refit
    from shield_agents.loading import load_rule

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # The result holds them.
        rule, chosen = load_rule(args.rule), options.check_options(args)
        result = refit(args.bundle, rule, args.out, seed=args.seed, minutes=args.minutes, **chosen)
    return Outcome(result.to_json(), str(result))
