"""Learn from episodes as they arrive in a folder, and keep publishing bundles."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from shield_agents.cli import Outcome, options
from shield_client.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "episodes", type=Path, metavar="EPISODES", help="a recording, or a server's --uploads"
    )
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the bundle to publish, or to carry on from"
    )
    parser.add_argument("--env", help="gives the spaces of a new recording, and a default rule")
    options.add_rule(parser)
    parser.add_argument("--bundles", type=options.positive, help="stop after publishing this many")
    options.add_check(parser)


def run(args: Namespace) -> Outcome:
    from shield_agents.loading import load_env, load_rule
    from shield_agents.logs.log import Reading
    from shield_agents.online.follower import follow
    from shield_client.recording import EpisodeFolder
    from shield_server.bundle import MANIFEST, load_bundle

    reading = Reading.of(args.env and load_env(args.env), load_rule(args.rule))
    if reading.spaces:
        EpisodeFolder.create(args.episodes, reading.spaces.observation_space, reading.spaces.action_space)
    elif Path(args.out, MANIFEST).exists():
        made = load_bundle(args.out).model.blueprint
        EpisodeFolder.create(args.episodes, made.observation_space, made.action_space)
    elif not args.episodes.exists():
        raise UsageError(f"there is no recording at {args.episodes}; give --env to start one")
    models = []

    def published(model: str, steps: int) -> None:
        models.append(model)
        print(f"Published {model}, learned from {steps:,} steps.", file=sys.stderr, flush=True)

    folder, chosen = EpisodeFolder.open(args.episodes), options.check_options(args)
    follow(
        folder, reading.rules, args.out, seed=args.seed, bundles=args.bundles, published=published, **chosen
    )
    return Outcome({"path": args.out, "models": models}, f"The shield in {args.out} is {models[-1]}.")
