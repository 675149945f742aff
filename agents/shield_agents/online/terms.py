"""What a learner and the process that starts it agree on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shield_agents import preparation
from shield_agents.margins import UNTRIED
from shield_client.errors import UsageError
from shield_client.rules import RuleSet
from shield_client.spaces import HasSpaces, require_same_spaces
from shield_server.bundle import MANIFEST, load_bundle, require_writable
from shield_server.check.settings import CheckSettings

FIRST_SPELL = "learning"
"""A file in the recording, made when there is enough to learn from."""


def opening_settings(spaces: HasSpaces, rules: RuleSet, out: Path, given: Mapping[str, Any]) -> CheckSettings:
    """Refuses a bundle at `out` that the learner could not carry on from."""
    require_writable(out)
    settings = CheckSettings(**UNTRIED._asdict())
    if (out / MANIFEST).exists():
        old = load_bundle(out)
        require_same_spaces(old.model.blueprint, spaces.observation_space, spaces.action_space)
        if old.model.blueprint.rules.digest != rules.digest:
            raise UsageError(f"{out} holds a shield for another rule; learn into a new folder")
        settings = old.settings
    return preparation.valid_settings(settings.updated(**given), rules)
