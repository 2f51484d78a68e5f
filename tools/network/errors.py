"""The error for a wrong proxy or certificate setting, and how to find it behind another error."""

from collections.abc import Iterator

import httpx2


class NetworkSetupError(httpx2.TransportError):
    """A proxy or a certificate is the cause, so trying again will not help.

    The message names the variable to correct, and never holds the proxy's password.
    """


def setup_error_behind(error: BaseException) -> NetworkSetupError | None:
    """Find the NetworkSetupError that a library, which was given our client, has wrapped in `error`."""
    return next((cause for cause in causes_of(error) if isinstance(cause, NetworkSetupError)), None)


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and those that led to it. Libraries wrap a failure to connect several times."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
