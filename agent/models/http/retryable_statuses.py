"""Which HTTP statuses of a model's server are worth a retry, and how long the server asks us to wait.

Status 429 is retried too, but as a rate limit: see error_classification.py. The retries themselves are made
in agent/runtime.
"""

import re
from collections.abc import Mapping
from http import HTTPStatus

from tools.base.backoff import parse_retry_after

_RETRYABLE_CLIENT_ERRORS = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.FAILED_DEPENDENCY,
    HTTPStatus.TOO_EARLY,
)
# Google gives the wait in the body of its error, as in `"retryDelay": "12s"`.
_GOOGLE_RETRY_DELAY = re.compile(r"retryDelay\W+(\d{1,6}(?:\.\d+)?)s")


def is_retryable_status(status: int) -> bool:
    return status in _RETRYABLE_CLIENT_ERRORS or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def retry_delay_s(headers: Mapping[str, str], body: str) -> float | None:
    """The seconds that an error response asks us to wait, or None if it does not say."""
    in_body = _GOOGLE_RETRY_DELAY.search(body)
    delays_and_units = (
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (in_body[1] if in_body else "", 1),
    )

    for delay, unit_s in delays_and_units:
        seconds = parse_retry_after(delay, unit_s)
        if seconds is not None:
            return seconds
    return None
