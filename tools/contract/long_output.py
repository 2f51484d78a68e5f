"""Keeps long output out of the model's context. The model gets its head and tail, and a file gets it all."""

import asyncio
import re
import shutil
import uuid
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.contract.long_output_quota import make_room
from tools.secrets.safe_truncation import drop_partial_start

# This much of a result is left free for the remarks that follow the output.
_BYTES_FOR_REMARKS = 1_000
_LINES_FOR_REMARKS = 5
_MAX_REPEATED_BYTES = 500
# Making room scans the folders of all sessions, so it is done for 1/64 of the total at a time.
_RESERVATIONS_IN_TOTAL = 64
_NOT_SAVED_NOTICE = b"\n[cut: the rest was not saved]\n"
_TERMINAL_CODES = re.compile(
    r"\x1b(?:"
    r"\[[0-?]*[ -/]*[@-~]"  # Colours and movements of the cursor.
    r"|\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Window titles and links.
    r"|[(@-_][0-9A-B]?"  # Short escapes, such as the choice of a character set.
    r")|[\0-\x08\x0e-\x1f]"  # Control characters other than whitespace.
)


class OutputCollector:
    """Collects output of any length in bounded memory. Output too long for a result goes to `path`."""

    def __init__(self, path: Path, limits: ToolLimits) -> None:
        self._path = path
        self._limits = limits
        self._head = b""
        self._tail = b""  # While the output is short, this is all of it.
        self._total_bytes = 0
        self._total_newlines = 0
        self._saved_bytes = 0
        self._reserved_bytes = 0  # The size to which the file may grow before more room must be made.
        self._read_bytes = 0  # How far `read_new` has come.
        self._save_problem = ""  # Set once the file can no longer hold all of the output.

    async def add(self, data: bytes) -> None:
        kept_bytes = self._limits.result_bytes
        unsaved = data if self._saved_bytes else self._tail + data
        self._head += data[: kept_bytes - len(self._head)]
        self._tail = (self._tail + data)[-kept_bytes:]
        self._total_bytes += len(data)
        self._total_newlines += data.count(b"\n")
        if self._is_long() and not self._save_problem:
            await asyncio.to_thread(self._append_to_file, unsaved)

    def text(self) -> str:
        """Return all of the output if it is short, or else both its ends and where to find the rest."""
        if not self._is_long():
            return _decode(self._tail)

        lines_per_end = max(self._limits.result_lines // 2 - _LINES_FOR_REMARKS, 1)
        bytes_per_end = max((self._limits.result_bytes - _BYTES_FOR_REMARKS) // 2, 1)
        head_lines = self._start_of_output(bytes_per_end).split("\n")[:lines_per_end]
        tail_lines = self._end_of_output(bytes_per_end).split("\n")[-lines_per_end:]

        size = f"{self._total_newlines:,} lines, {self._total_bytes:,} bytes"
        where = self._save_problem or f"all of it is in {self._path}"
        return "\n".join([*head_lines, f"[cut: the output has {size}; {where}]", *tail_lines])

    def read_new(self) -> str:
        """Return what has come since the last call, or the end of that if it is too long.

        A line that was unfinished then is given again from its start, so that a secret in it is whole.
        """
        new_bytes = self._total_bytes - self._read_bytes
        self._read_bytes = self._total_bytes
        if not new_bytes:
            return ""

        max_bytes = self._limits.result_bytes - _BYTES_FOR_REMARKS
        if new_bytes > max_bytes:
            where = self._save_problem or f"all is in {self._path}"
            notice = f"[cut: {new_bytes - max_bytes:,} earlier bytes; {where}]"
            return f"{notice}\n{self._end_of_output(max_bytes)}"

        unfinished_line = self._tail[:-new_bytes].rpartition(b"\n")[2]
        if len(unfinished_line) > _MAX_REPEATED_BYTES:
            unfinished_line = drop_partial_start(_decode(unfinished_line[-_MAX_REPEATED_BYTES:])).encode()
        return _decode(unfinished_line + self._tail[-new_bytes:])

    def _start_of_output(self, max_bytes: int) -> str:
        return _decode(self._head).encode()[:max_bytes].decode(errors="ignore")

    def _end_of_output(self, max_bytes: int) -> str:
        text = _decode(self._tail).encode()[-max_bytes:].decode(errors="ignore")
        return drop_partial_start(text) if self._total_bytes > max_bytes else text

    def _is_long(self) -> bool:
        max_bytes = self._limits.result_bytes - _BYTES_FOR_REMARKS
        max_lines = self._limits.result_lines - _LINES_FOR_REMARKS
        return self._total_bytes > max_bytes or self._total_newlines > max_lines

    def _append_to_file(self, data: bytes) -> None:
        """Save as much of `data` as there is room for. If that is not all, set `_save_problem`."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab" if self._saved_bytes else "wb") as file:
                if file.tell() != self._saved_bytes:  # The file was cut to make room for other output.
                    self._save_problem = f"only its beginning is in {self._path}"
                    return
                allowed_bytes = self._reserve_room(len(data))
                self._saved_bytes += file.write(data[:allowed_bytes])
                if allowed_bytes < len(data):
                    self._save_problem = f"the first {self._saved_bytes:,} bytes are in {self._path}"
                    file.write(_NOT_SAVED_NOTICE)
        except OSError as error:
            self._save_problem = f"the rest could not be saved: {error}"

    def _reserve_room(self, wanted_bytes: int) -> int:
        """Return how many of `wanted_bytes` may be saved, having cut older files short to make room."""
        quota = self._limits.total_output_bytes
        # The other half is left free, because the ledger needs room too.
        half_of_disk = (shutil.disk_usage(self._path).free + self._saved_bytes) // 2
        new_size = min(
            self._saved_bytes + wanted_bytes, self._limits.command_output_bytes, quota, half_of_disk
        )
        if new_size > self._reserved_bytes:
            self._reserved_bytes = new_size + quota // _RESERVATIONS_IN_TOTAL
            make_room(self._path, self._reserved_bytes, quota)
        return max(new_size - self._saved_bytes, 0)


async def fit_to_result_limits(text: str, path: Path, limits: ToolLimits) -> str:
    """Return `text`. If it is too long for a tool's result, save it to `path` and return only its ends."""
    data = text.encode(errors="replace")
    if len(data) <= limits.result_bytes and data.count(b"\n") < limits.result_lines:
        return text

    if await asyncio.to_thread(path.exists):  # It holds other output of the same call.
        path = path.with_stem(uuid.uuid4().hex[:12])
    collector = OutputCollector(path, limits)
    await collector.add(data)
    return collector.text()


def strip_terminal_codes(output: str) -> str:
    """Return `output` as a terminal would leave it: no escape codes, and no overwritten progress."""
    lines = _TERMINAL_CODES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _decode(data: bytes) -> str:
    """Decode UTF-8 with a one-byte `?` for each bad byte, so that binary output does not grow."""
    return data.decode(errors="surrogateescape").encode(errors="replace").decode()
