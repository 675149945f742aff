"""Train an agent from nothing, or resume a run."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import fields

from shield_agents.cli import Outcome, options
from shield_agents.training.settings import PRESETS, TrainSettings


def add_arguments(parser: ArgumentParser) -> None:
    options.add_env(parser)
    options.add_rule(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="for the agent, its logs and checkpoints")
    parser.add_argument("--preset", choices=PRESETS, default="cpu", help="the others have the papers' sizes")
    parser.add_argument("--config", metavar="FILE", help="settings as TOML; flags win over it")
    parser.add_argument("--device", help="cpu or cuda")
    for setting in fields(TrainSettings):
        parser.add_argument(
            "--" + setting.name.replace("_", "-"),
            type=type(setting.default),
            choices=setting.metadata["choices"] or None,
            help=f"{setting.metadata['help']} (default {setting.default})",
        )


def run(args: Namespace) -> Outcome:
    from shield_agents import train
    from shield_agents.loading import load_env, load_rule

    names = [*(setting.name for setting in fields(TrainSettings)), "seed", "preset", "config", "device"]
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    result = train(load_env(args.env), args.out, rule=load_rule(args.rule), **given)
    return Outcome(result.to_json(), str(result), silent=os.environ.get("RANK", "0") != "0")
