"""Keeps long output out of the model's context: its head and tail go there, and the whole to a file."""

import asyncio
import re
import shutil
import uuid
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.contract.long_output_quota import make_room
from tools.secrets.safe_truncation import drop_partial_start

_ROOM_FOR_REMARKS = 1_000
_MAX_REPEATED_BYTES = 500
_STEPS_IN_TOTAL = 64  # room is made for this share of the total at a time
_CUT_HERE = b"\n[cut: the rest was not saved]\n"
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[(@-_][0-9A-B]?)|[\0-\x08\x0e-\x1f]"
)


class OutputCollector:
    """Collects output of any length in bounded memory."""

    def __init__(self, path: Path, limits: ToolLimits) -> None:
        self._path = path
        self._limits = limits
        self._head = b""
        self._tail = b""
        self._size = 0
        self._newlines = 0
        self._saved = 0
        self._granted = 0
        self._taken = 0
        self._trouble = ""

    async def add(self, data: bytes) -> None:
        room = self._limits.result_bytes
        unsaved = data if self._saved else self._tail + data
        self._head += data[: room - len(self._head)]
        self._tail = (self._tail + data)[-room:]
        self._size += len(data)
        self._newlines += data.count(b"\n")
        if self._is_long() and not self._trouble:
            await asyncio.to_thread(self._save, unsaved)

    def text(self) -> str:
        """All of the output if it is short, else both ends and where to find the rest."""
        if not self._is_long():
            return _decode(self._tail)
        lines = max(self._limits.result_lines // 2 - 5, 1)
        size = max((self._limits.result_bytes - _ROOM_FOR_REMARKS) // 2, 1)
        head = "\n".join(_decode(self._head).encode()[:size].decode(errors="ignore").split("\n")[:lines])
        tail = "\n".join(self._last_bytes(size).split("\n")[-lines:])
        whole = self._trouble or f"all of it is in {self._path}"
        return (
            f"{head}\n[cut: the output has {self._newlines:,} lines, {self._size:,} bytes; {whole}]\n{tail}"
        )

    def read_new(self) -> str:
        """What has come since the last time, or the end of that.

        A line that was unfinished then is given again from its start, so that a secret in it is whole.
        """
        count, self._taken = self._size - self._taken, self._size
        if not count:
            return ""
        room = self._limits.result_bytes - _ROOM_FOR_REMARKS
        if count > room:
            whole = self._trouble or f"all is in {self._path}"
            return f"[cut: {count - room:,} earlier bytes; {whole}]\n{self._last_bytes(room)}"
        unfinished = self._tail[:-count].rpartition(b"\n")[2]
        if len(unfinished) > _MAX_REPEATED_BYTES:
            unfinished = drop_partial_start(_decode(unfinished[-_MAX_REPEATED_BYTES:])).encode()
        return _decode(unfinished + self._tail[-count:])

    def _last_bytes(self, count: int) -> str:
        text = _decode(self._tail).encode()[-count:].decode(errors="ignore")
        return drop_partial_start(text) if self._size > count else text

    def _is_long(self) -> bool:
        limits = self._limits
        return (
            self._size > limits.result_bytes - _ROOM_FOR_REMARKS or self._newlines > limits.result_lines - 5
        )

    def _save(self, data: bytes) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("ab" if self._saved else "wb") as file:
                if file.tell() != self._saved:  # it was cut to make room for other output
                    self._trouble = f"only its beginning is in {self._path}"
                    return
                room = self._room_for(len(data))
                self._saved += file.write(data[:room])
                if room < len(data):
                    self._trouble = f"the first {self._saved:,} bytes are in {self._path}"
                    file.write(_CUT_HERE)
        except OSError as error:
            self._trouble = f"the rest could not be saved: {error}"

    def _room_for(self, count: int) -> int:
        """How many of `count` more bytes may be saved."""
        total = self._limits.total_output_bytes
        half_of_disk = (shutil.disk_usage(self._path).free + self._saved) // 2  # the ledger needs room too
        size = min(self._saved + count, self._limits.command_output_bytes, total, half_of_disk)
        if size > self._granted:
            self._granted = size + total // _STEPS_IN_TOTAL
            make_room(self._path, self._granted, total)
        return max(size - self._saved, 0)


async def fit_to_result_limits(text: str, path: Path, limits: ToolLimits) -> str:
    """`text`, cut to the limits for a tool result if it is over them."""
    data = text.encode(errors="replace")
    if len(data) <= limits.result_bytes and data.count(b"\n") < limits.result_lines:
        return text
    if await asyncio.to_thread(path.exists):  # It holds other output of the same call.
        path = path.with_stem(uuid.uuid4().hex[:12])
    spill = OutputCollector(path, limits)
    await spill.add(data)
    return spill.text()


def strip_terminal_codes(output: str) -> str:
    """`output` as a terminal would leave it: no escape codes, and only the last state of a progress line."""
    lines = _ESCAPES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def _decode(data: bytes) -> str:
    # One byte stands for one bad byte, so that binary output does not grow as it is decoded.
    return data.decode(errors="surrogateescape").encode(errors="replace").decode()
