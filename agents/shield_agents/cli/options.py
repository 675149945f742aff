"""Options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

# The settings of `CheckSettings` that users choose, with the type and the help of each.
_CHECK = {
    "risk_limit": (float, "highest risk that may be approved"),
    "margin": (float, "how far under the risk limit the estimate must be"),
    "error_rate": (float, "chance that sampling error approves a riskier action"),
    "horizon": (int, "steps imagined"),
    "stopping": (str, "early, or fixed to draw every trace"),
    "agent_steps": (int, "imagined steps for which the agent acts on before the backup takes over"),
    "caution": (float, "divides the working limit on risk"),
    "device": (str, "cpu or cuda"),
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number, at least 1, got {text!r}")
    return int(text)


def add_task(parser: ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="a registered id, or module:function")
    parser.add_argument("--agent", required=True, help="random, module:object, or a Stable-Baselines3 zip")


def add_check(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the check")
    for name, (kind, text) in _CHECK.items():
        group.add_argument("--" + name.replace("_", "-"), type=kind, help=text)


def check_options(args: Namespace) -> dict[str, Any]:
    return {name: value for name in _CHECK if (value := getattr(args, name)) is not None}
