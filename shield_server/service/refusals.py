"""Errors that only the service raises, and the status of every error."""

from shield_client.errors import InvalidRequest, ShieldError, ShieldUnavailable, StaleLatent, UploadRefused


class Unauthorized(ShieldError):
    code = "unauthorized"


class NotFound(ShieldError):
    code = "not_found"


class MethodNotAllowed(ShieldError):
    code = "method_not_allowed"


class RequestTimeout(ShieldError):
    code = "request_timeout"


class TooLarge(InvalidRequest):
    code = "too_large"


class UnsupportedMediaType(InvalidRequest):
    code = "unsupported_media_type"


class Overloaded(ShieldUnavailable):
    code = "overloaded"


_STATUS = {
    InvalidRequest: 400,
    Unauthorized: 401,
    UploadRefused: 403,
    NotFound: 404,
    MethodNotAllowed: 405,
    RequestTimeout: 408,
    StaleLatent: 409,
    TooLarge: 413,
    UnsupportedMediaType: 415,
}


def status_of(error: ShieldError) -> int:
    """4xx if the request is at fault, else 503."""
    return next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), 503)
