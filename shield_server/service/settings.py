"""Where the service listens and how much it accepts."""

import math
from dataclasses import dataclass, field, fields
from pathlib import Path

from shield_client.errors import UsageError


@dataclass(frozen=True)
class Limits:
    """The limits that an operator may set. Those that clients must know are constants of the wire format."""

    queue: int = field(default=256, metadata={"help": "queries waiting for a check"})
    connections: int = field(default=900, metadata={"help": "open connections"})
    read_seconds: float = field(default=10.0, metadata={"help": "seconds for a request to arrive"})
    check_seconds: float = field(default=10.0, metadata={"help": "seconds for a query to be answered"})
    idle_seconds: int = field(default=75, metadata={"help": "seconds that an idle connection is kept"})
    upload_megabytes: int = field(default=1024, metadata={"help": "megabytes of uploaded episodes"})

    def __post_init__(self) -> None:
        for limit in fields(self):
            if not 0 < (value := getattr(self, limit.name)) < math.inf:
                raise UsageError(f"the limit on {limit.metadata['help']} must be above 0, got {value}")


@dataclass(frozen=True)
class Endpoint:
    """The address, and what protects it."""

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: bytes | None = field(default=None, repr=False)
    certificate: Path | None = None
    private_key: Path | None = None
    client_ca: Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise UsageError(f"port must be from 0 to {2**16 - 1}, got {self.port}")
        if self.certificate is None and (self.private_key or self.client_ca):
            raise UsageError("--ssl-keyfile and --ssl-ca-certs need --ssl-certfile")
