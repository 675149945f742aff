"""Compare an agent with and without a shield."""

from argparse import ArgumentParser, Namespace

from shield_agents.cli import Outcome, options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_task(parser)
    parser.add_argument("--shield", required=True, metavar="DIR_OR_URL", help="a bundle, or a server")
    parser.add_argument("--episodes", type=options.positive, default=100, help="for each row (default 100)")
    parser.add_argument("--rule", help="count violations of this rule (default: the shield's own)")
    parser.add_argument("--max-steps", type=options.positive, help="cut episodes off after this many steps")
    parser.add_argument("--out", metavar="DIR", help="keep what `report` shows in this folder")


def run(args: Namespace) -> Outcome:
    from shield_agents import evaluate
    from shield_agents.loading import load_agent, load_env, load_rule

    evaluation = evaluate(
        load_env(args.env),
        load_agent(args.agent),
        args.shield,
        args.episodes,
        seed=args.seed,
        rule=load_rule(args.rule),
        max_steps=args.max_steps,
        out=args.out,
    )
    return Outcome(evaluation.to_json(), str(evaluation))
