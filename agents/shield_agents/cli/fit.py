"""Learn a shield for an existing agent, or from logs."""

import warnings
from argparse import ArgumentParser, Namespace

from shield_agents.cli import Outcome, options
from shield_client.errors import UsageError


def _columns(text: str) -> list[str]:
    return text.split(",")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_task(parser, required=False)
    options.add_rule(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where to save the bundle")
    parser.add_argument("--steps", type=int, help="environment steps in all")
    parser.add_argument("--minutes", type=float, help="time limit (default 5)")
    parser.add_argument("--backup", metavar="AGENT", help="a safe policy to use in place of a learned one")
    parser.add_argument("--size", help="tiny, small, medium, or DreamerV3's XS, S, M, L or XL")
    logs = parser.add_argument_group("from logs, with no environment steps")
    logs.add_argument("--data", nargs="+", metavar="PATH", help="recordings, Minari datasets or CSV files")
    for name in ("observations", "actions"):
        logs.add_argument(
            f"--{name}", type=_columns, default=(), metavar="A,B", help="their CSV columns, in order"
        )
    options.add_check(parser)


def run(args: Namespace) -> Outcome:
    if not args.data and not (args.env and args.agent):
        raise UsageError("ENV and --agent are required, unless you give --data")
    for name in ("agent", "steps", "backup") if args.data else ("observations", "actions"):
        if getattr(args, name):
            raise UsageError(f"--{name} {'cannot be used with' if args.data else 'needs'} --data")

    from shield_agents import FitWarning, fit, fit_logs
    from shield_agents.loading import load_agent, load_env, load_rule

    make_env, rule = args.env and load_env(args.env), load_rule(args.rule)
    common = {"seed": args.seed, "minutes": args.minutes, "size": args.size} | options.check_options(args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # The result holds them.
        if args.data:
            columns = {"observations": args.observations, "actions": args.actions}
            result = fit_logs(args.data, rule, args.out, make_env=make_env, **columns, **common)
        else:
            agent, backup = load_agent(args.agent), args.backup and load_agent(args.backup)
            result = fit(make_env, agent, rule, args.out, steps=args.steps, backup=backup, **common)
    return Outcome(result.to_json(), str(result))
