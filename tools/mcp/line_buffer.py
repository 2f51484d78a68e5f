"""Cuts what a server sends into whole lines of valid text."""

import re

from tools.base.errors import ToolError
from tools.base.limits import MIB

MOST_MESSAGE_BYTES = 64 * MIB

_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")


class Lines:
    def __init__(self) -> None:
        self._pending = bytearray()

    def add(self, data: bytes) -> bytes:
        """The lines that `data` completes. Raises ToolError."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._pending += data[:end]
        whole = self.rest() if end else b""
        self._pending += data[end:]
        check_size(len(self._pending))
        return whole

    def rest(self) -> bytes:
        """Half a surrogate pair, as a cut string has in JavaScript, would void the whole message."""
        text, self._pending = self._pending.decode(errors="replace"), bytearray()
        if "\\ud" in text or "\\uD" in text:
            text = _ESCAPE.sub(lambda match: "\ufffd" if match[1] else match[0], text)
        return text.encode()


def check_size(size: int) -> None:
    if size > MOST_MESSAGE_BYTES:
        raise ToolError(f"It sent a message of more than {MOST_MESSAGE_BYTES // MIB} MiB.")
