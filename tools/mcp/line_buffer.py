"""Cuts the bytes that a server sends into whole lines of valid text, and limits their size."""

import re

from tools.base.errors import ToolError
from tools.base.limits import MIB

MAX_MESSAGE_BYTES = 64 * MIB

# Group 1 is the JSON escape of a lone surrogate. The other alternatives are there to be skipped.
_SURROGATE_ESCAPE = re.compile(
    r"""
    \\\\                                             # An escaped backslash.
    | \\ud[89ab][0-9a-f]{2} \\ud[c-f][0-9a-f]{2}     # A whole surrogate pair.
    | (\\ud[89a-f][0-9a-f]{2})                       # Half of one.
    """,
    re.IGNORECASE | re.VERBOSE,
)


class LineBuffer:
    def __init__(self) -> None:
        self._pending = bytearray()

    def add(self, data: bytes) -> bytes:
        """Return the lines that `data` completes, and keep the rest. Raises ToolError if that is too long."""
        end_of_lines = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        complete_lines = b""
        if end_of_lines:
            self._pending += data[:end_of_lines]
            complete_lines = self.flush()

        self._pending += data[end_of_lines:]
        check_message_size(len(self._pending))
        return complete_lines

    def flush(self) -> bytes:
        """Empty the buffer, and return its contents with invalid UTF-8 and lone surrogates replaced.

        JavaScript leaves half a surrogate pair when it cuts a string, and the SDK would refuse the message.
        """
        text = self._pending.decode(errors="replace")
        self._pending = bytearray()
        if "\\ud" in text or "\\uD" in text:
            text = _SURROGATE_ESCAPE.sub(lambda match: "\ufffd" if match[1] else match[0], text)
        return text.encode()


def check_message_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ToolError(f"It sent a message of more than {MAX_MESSAGE_BYTES // MIB} MiB.")
