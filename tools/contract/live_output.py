"""A running call's output, on its way to the user."""

import asyncio
import codecs
from collections.abc import Callable

from tools.base.limits import MIB
from tools.secrets.safe_truncation import safe_tail

_BATCH_INTERVAL_S = 0.05
_MAX_BATCH_CHARS = 64_000
_MAX_LIVE_CHARS = MIB
_TAIL_CHARS = 8_000


class LiveOutput:
    """Passes output to `show` in batches. Of a flood, only the first megabyte and the end are shown."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.tail = ""  # The end of what was shown. It is what remains of a call that is cancelled.
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._has_skipped = False  # Whether output was dropped from before `_pending`.
        self._shown_chars = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, data: bytes) -> None:
        """Queue `data` for the next batch. Past the first megabyte, only a call of `flush` shows more."""
        self._pending += self._decoder.decode(data)
        if len(self._pending) > _MAX_BATCH_CHARS:
            self._pending = self._pending[-_MAX_BATCH_CHARS:]
            self._has_skipped = True
        if self._timer is None and self._shown_chars < _MAX_LIVE_CHARS:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_INTERVAL_S, self.flush)

    def flush(self) -> None:
        """Show the queued output now."""
        if self._timer is not None:
            self._timer.cancel()
        if self._pending:
            notice = "\n[output skipped]\n" if self._has_skipped else ""
            self._show(notice + self._pending)
            self.tail = safe_tail(self.tail + self._pending, _TAIL_CHARS)

        self._shown_chars += len(self._pending)
        self._pending = ""
        self._has_skipped = False
        self._timer = None
