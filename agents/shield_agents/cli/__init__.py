"""The `dreamshield` command.

Each command is a module here with `add_arguments(parser)` and `run(args) -> Outcome`. The modules import
heavy packages inside `run`, so that `--help` is instant and works without the extras.
"""

import argparse
import importlib
import json
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from shield_client.errors import ShieldError, ShieldUnavailable

# Each command, with the extra that it needs.
COMMANDS = {
    "demo": "train",
    "fit": "train",
    "refit": "train",
    "learn": "train",
    "serve": "server",
    "eval": "train",
    "train": "train",
    "report": "train",
    "replay": "server",
    "verify": "server",
    "bounds": "server",
}


class Outcome(NamedTuple):
    """What a command prints: `data` under `--json`, else `text`."""

    data: dict[str, Any]
    text: str
    status: int = 0
    silent: bool = False
    """Under `torchrun`, only the first process prints."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 to {2**32 - 1}, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dreamshield", description="A safety shield for reinforcement-learning agents.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--seed", type=_seed, default=0, help="seed of all random draws (default 0)")
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        outcome = args.run(args)
    except ModuleNotFoundError as error:
        extra = COMMANDS[args.command]
        return _fail(args, f'{error.name} is missing; in a clone, run: pip install ".[{extra}]"', 2)
    except ShieldUnavailable as error:
        return _fail(args, str(error), 1)
    except (ShieldError, OSError) as error:
        return _fail(args, str(error), 2)
    except KeyboardInterrupt:
        return _fail(args, "interrupted", 130)
    if not outcome.silent:
        print(json.dumps(outcome.data, allow_nan=False) if args.json else outcome.text)
    return outcome.status


def _fail(args: argparse.Namespace, message: str, status: int) -> int:
    print(f"dreamshield {args.command}: {message.splitlines()[0] if message else 'failed'}", file=sys.stderr)
    return status
