"""Every error that Dreamshield raises on purpose."""


class ShieldError(Exception):
    """Base class. `code` is the stable name that the HTTP interface reports."""

    code = "shield_error"


class UsageError(ShieldError, ValueError):
    """A setting, rule, file, space or environment that cannot be used. The message names the cause."""

    code = "usage_error"


class InvalidRequest(ShieldError, ValueError):
    """A query that cannot be checked. The message starts with the field at fault."""

    code = "invalid_request"


class StaleLatent(ShieldError):
    """The latent comes from another bundle, and no history came with it."""

    code = "stale_latent"


class ShieldUnavailable(ShieldError):
    """No valid decision came in time."""

    code = "unavailable"


class NoModelYet(ShieldUnavailable):
    """The server is waiting for its learner's first bundle."""

    code = "no_model_yet"


class UploadRefused(ShieldError):
    """The server takes no episodes, or no more."""

    code = "upload_refused"
