"""Network sizes, from the CPU default up to DreamerV3's XL."""

from dataclasses import dataclass

from shield_client.errors import UsageError
from shield_server.model.observations import Observations


@dataclass(frozen=True)
class Size:
    recurrent: int
    groups: int
    classes: int
    hidden: int
    layers: int
    depth: int
    """Channels of the first convolution."""


SIZES = {
    "tiny": Size(32, 4, 8, 96, 2, 8),
    "small": Size(128, 16, 16, 128, 2, 8),
    "medium": Size(256, 16, 16, 256, 2, 16),
    "XS": Size(256, 32, 32, 256, 1, 24),
    "S": Size(512, 32, 32, 512, 2, 32),
    "M": Size(1024, 32, 32, 640, 3, 48),
    "L": Size(2048, 32, 32, 768, 4, 64),
    "XL": Size(4096, 32, 32, 1024, 5, 96),
}


def choose_size(name: str | None, observations: Observations) -> Size:
    """The named preset. Images must pass through the latent, so their default is larger."""
    if name is None:
        name = "small" if observations.channels else "tiny"
    for known, size in SIZES.items():
        if known.lower() == name.lower():
            return size
    raise UsageError(f"size must be one of {', '.join(SIZES)}, got {name!r}")
