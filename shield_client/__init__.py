"""The Dreamshield client: wrappers and the shield interface. It needs no torch."""

from shield_client.errors import InvalidRequest, ShieldError, ShieldUnavailable, StaleLatent, UsageError
from shield_client.interface import Decision, Description, Query, Shield, Step
from shield_client.labels import LabelWrapper
from shield_client.learning import Learning
from shield_client.source import connect
from shield_client.vector import ShieldVectorWrapper
from shield_client.wrapper import ShieldWrapper

__all__ = [
    "Decision",
    "Description",
    "InvalidRequest",
    "LabelWrapper",
    "Learning",
    "Query",
    "Shield",
    "ShieldError",
    "ShieldUnavailable",
    "ShieldVectorWrapper",
    "ShieldWrapper",
    "StaleLatent",
    "Step",
    "UsageError",
    "connect",
]
