"""A running call's output, on its way to the user."""

import asyncio
import codecs
from collections.abc import Callable

from tools.base.limits import MIB
from tools.secrets.safe_truncation import safe_tail

_SHOW_EVERY_S = 0.05
_SHOW_AT_ONCE_CHARS = 64_000
_TAIL_CHARS = 8_000


class LiveOutput:
    """Passes output to the user in batches. A flood shows its first megabyte, and its end."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.tail = ""  # the end of what was shown, for a call that is cancelled
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._skipped = False
        self._shown = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        self._pending += self._decoder.decode(data)
        if len(self._pending) > _SHOW_AT_ONCE_CHARS:
            self._pending, self._skipped = self._pending[-_SHOW_AT_ONCE_CHARS:], True
        if self._timer is None and self._shown < MIB:
            self._timer = asyncio.get_running_loop().call_later(_SHOW_EVERY_S, self.flush)

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._pending:
            self._show("\n[output skipped]\n" * self._skipped + self._pending)
            self.tail = safe_tail(self.tail + self._pending, _TAIL_CHARS)
        self._shown += len(self._pending)
        self._pending, self._skipped, self._timer = "", False, None
