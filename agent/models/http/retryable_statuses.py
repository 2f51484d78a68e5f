"""Which HTTP statuses of a model's server are worth a retry, and how long to wait first."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime


def retry_delay_s(headers: Mapping[str, str], detail: str) -> float | None:
    said = re.search(r"retryDelay\W+(\d{1,6}(?:\.\d+)?)s", detail)  # Google's way
    for text, unit in (
        (headers.get("retry-after-ms", ""), 0.001),
        (headers.get("retry-after", ""), 1),
        (said[1] if said else "", 1),
    ):
        with suppress(ValueError):
            return max(float(text) * unit, 0) if math.isfinite(float(text)) else None
        with suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
    return None
