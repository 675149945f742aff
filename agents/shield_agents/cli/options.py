"""Options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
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
    "forecast": (bool, "whether the critics also judge the moment when the backup takes over"),
    "critics": (bool, "whether the safety critics judge the end of each trace"),
    "correction": (str, "what replaces a refused action: backup, nearest or planner"),
    "device": (str, "cpu or cuda"),
}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number, at least 1, got {text!r}")
    return int(text)


def add_env(parser: ArgumentParser, required: bool = True) -> None:
    count = None if required else "?"
    parser.add_argument("env", nargs=count, metavar="ENV", help="a registered id, or module:function")


def add_rule(parser: ArgumentParser) -> None:
    parser.add_argument("--rule", help="a formula or a JSON file of rules (default: the environment's own)")


def add_task(parser: ArgumentParser, required: bool = True) -> None:
    add_env(parser, required)
    parser.add_argument(
        "--agent", required=required, help="random, module:object, a Stable-Baselines3 zip or a run"
    )


def add_check(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the check")
    for name, (kind, text) in _CHECK.items():
        how: dict[str, Any] = {"action": BooleanOptionalAction} if kind is bool else {"type": kind}
        group.add_argument("--" + name.replace("_", "-"), help=text, **how)


def check_options(args: Namespace) -> dict[str, Any]:
    return {name: value for name in _CHECK if (value := getattr(args, name)) is not None}
