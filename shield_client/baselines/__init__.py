"""The shields that came before, as far as they need no learned model."""

from shield_client.baselines.game import SafetyGameShield
from shield_client.baselines.prescience import PrescienceShield
from shield_client.baselines.training import IntrinsicPunishment, Schedule, ScheduledShieldWrapper

__all__ = [
    "IntrinsicPunishment",
    "PrescienceShield",
    "SafetyGameShield",
    "Schedule",
    "ScheduledShieldWrapper",
]
