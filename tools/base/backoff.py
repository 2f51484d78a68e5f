"""The one policy for how long to wait before trying something again."""

import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass

_MAX_EXPONENT = 60  # This keeps the power from overflowing, however many failures there are.


@dataclass(frozen=True)
class Backoff:
    """Exponential backoff: the wait begins at `first_s`, and grows by `factor` until it is `max_s`."""

    first_s: float
    max_s: float
    factor: float = 2
    # Each wait is shortened at random by up to this fraction, so that clients do not all retry at once.
    jitter: float = 0

    def delay_s(self, failures: int, retry_after_s: float | None = None) -> float:
        """The seconds to wait after `failures` failures in a row, counted from 1.

        `retry_after_s` is the wait that a server has asked for. It is obeyed even if it is over `max_s`.
        """
        if retry_after_s is not None:
            return max(retry_after_s, 0)

        exponent = min(failures - 1, _MAX_EXPONENT)
        delay_s = min(self.first_s * self.factor**exponent, self.max_s)
        return delay_s * random.uniform(1 - self.jitter, 1)


def parse_retry_after(value: str, unit_s: float = 1) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date. None if it is neither."""
    with suppress(ValueError):
        seconds = float(value) * unit_s
        return max(seconds, 0) if math.isfinite(seconds) else None

    from email.utils import parsedate_to_datetime  # Few servers send a date.

    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
