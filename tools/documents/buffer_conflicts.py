"""Works out which is newer when an editor's text and the disk differ.

ACP has no dirty flag, so this goes by which of the two changed since they were last compared.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tools.base.line_endings import with_newlines

BufferState = Literal[
    "same",
    "unsaved",  # the editor is ahead
    "stale",  # the disk is ahead
    "conflict",  # both have changes of their own
]


@dataclass(frozen=True)
class BufferComparison:
    """Both versions of a file at one moment, with plain newlines. None means no such file."""

    disk: str | None
    buffer: str | None
    state: BufferState
    is_guess: bool = False  # the two have differed ever since the first look

    def lines_only_on_disk(self) -> list[str]:
        """Lines that are only on disk: either the user removed them, or the editor has not caught up."""
        if not self.is_guess:
            return []
        on_disk, in_editor = (Counter((text or "").split("\n")) for text in (self.disk, self.buffer))
        return [line for line in (on_disk - in_editor).elements() if line.strip()]


def compare_with_disk(
    disk: str | None, buffer: str | None, last: BufferComparison | None, *, rewritten: bool
) -> BufferComparison:
    """`rewritten` says that the disk has moved on from the buffer, which counts if there is no `last`."""
    standing = _standing(disk, buffer, last, rewritten)
    return BufferComparison(disk, buffer, standing, standing == "unsaved" and (last is None or last.is_guess))


def normalise_buffer(offered: str) -> str:
    return with_newlines(offered.removeprefix("\ufeff"))


def comparable_buffer_text(
    offered: str | None, data: bytes | None, disk: str | None, last: BufferComparison | None
) -> str | None:
    """The editor's text in a form that can be compared with `disk`, the text of `data`.

    Editors differ in what they make of the same file. What differs only in such a way was not typed.
    """
    if offered is None or (data is None and not offered):  # some editors open a missing file as empty
        return disk
    text = normalise_buffer(offered)
    versions = (disk, last.buffer, last.disk) if last else (disk,)
    known = [version for version in versions if version is not None]
    for version in known:
        if _differs_only_in_line_endings(text, version):
            return version
    if data is not None and disk is not None and _is_another_decoding(text, data, disk):
        return disk

    lost_last_newline = text and not text.endswith("\n") and known and known[0].endswith("\n")
    return f"{text}\n" if lost_last_newline else text


def _differs_only_in_line_endings(text: str, version: str) -> bool:
    """Editors drop or add the last newline, and take a stray carriage return for one."""
    if "\r" not in text:
        version = version.replace("\r", "\n")
    if version.endswith("\n"):
        return text in (version, version[:-1], version.rstrip("\n"))
    return text in (version, f"{version}\n")


def _is_another_decoding(text: str, data: bytes, disk: str) -> bool:
    """Only what all ways to decode these bytes agree on can be compared."""
    if _is_plain_utf8(data):
        return False
    skeleton = _skeleton(text)
    readings = (disk, with_newlines(data.decode("latin-1")))
    return any(_differs_only_in_line_endings(skeleton, _skeleton(reading)) for reading in readings)


def _standing(
    disk: str | None, buffer: str | None, last: BufferComparison | None, rewritten: bool
) -> BufferState:
    if disk == buffer:
        return "same"
    if last is None:
        return "conflict" if rewritten else "unsaved"
    if disk == last.disk and buffer == last.buffer:
        return last.state
    if buffer == last.buffer:
        return "stale" if last.state in ("same", "stale") else "conflict"
    if buffer == last.disk:  # the editor caught up, and then the disk moved on again
        return "stale"
    if disk == last.disk:
        return "unsaved" if last.state in ("same", "unsaved") else "conflict"
    saved_then_typed = disk == last.buffer or _holds_change(last.disk or "", disk or "", buffer or "")
    return "unsaved" if saved_then_typed else "conflict"


def _holds_change(base: str, disk: str, buffer: str) -> bool:
    """Whether every line that the disk gained or lost since `base`, the buffer did too."""
    before, on_disk, in_buffer = (Counter(text.split("\n")) for text in (base, disk, buffer))
    gained, lost = on_disk - before, before - on_disk
    return bool(gained or lost) and gained <= in_buffer - before and lost <= before - in_buffer


def _is_plain_utf8(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _skeleton(text: str) -> str:
    return re.sub(r"[^\t\n -~]", "", re.sub("\r\n?", "\n", text))
