"""The opaque bytes that a client carries from one decision to the next."""

import struct
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from shield_client.errors import InvalidRequest

_VERSION = 1
_HEADER = struct.Struct("<B8s8sQ?BHI")  # version, the first five fields, and the lengths of the next two
_CHECKSUM = 8


@dataclass(frozen=True)
class Latent:
    model: bytes
    rules: bytes
    key: int
    """The source of this belief's random draws. It never depends on a proposed action."""
    familiar: bool
    surprises: int
    """The drift monitor's tally."""
    automata: tuple[int, ...]
    action: np.ndarray
    state: np.ndarray

    def to_bytes(self) -> bytes:
        scalars = self.model, self.rules, self.key, self.familiar, self.surprises
        body = b"".join(
            (
                _HEADER.pack(_VERSION, *scalars, len(self.automata), len(self.action)),
                struct.pack(f"<{len(self.automata)}I", *self.automata),
                np.asarray(self.action, "<f4").tobytes(),
                np.asarray(self.state, "<f4").tobytes(),
            )
        )
        return body + blake2b(body, digest_size=_CHECKSUM).digest()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Latent":
        if not isinstance(data, bytes):
            raise InvalidRequest(
                f"latent: expected the bytes from the last decision, got {type(data).__name__}"
            )
        body = data[:-_CHECKSUM]
        if blake2b(body, digest_size=_CHECKSUM).digest() != data[-_CHECKSUM:]:
            raise InvalidRequest("latent: corrupted or cut short (its checksum does not match)")
        try:
            version, model, rules, key, familiar, surprises, rule_count, action_size = _HEADER.unpack_from(
                body
            )
            automata = struct.unpack_from(f"<{rule_count}I", body, _HEADER.size)
            numbers = np.frombuffer(body, "<f4", offset=_HEADER.size + 4 * rule_count)
        except (struct.error, ValueError):
            raise InvalidRequest("latent: malformed") from None
        if version != _VERSION:
            raise InvalidRequest(f"latent: unknown version {version}")
        if not np.isfinite(numbers).all():
            raise InvalidRequest("latent: holds a number that is not finite")
        return cls(
            model, rules, key, familiar, surprises, automata, numbers[:action_size], numbers[action_size:]
        )
