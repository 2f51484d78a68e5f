"""Works out which is newer when an editor's text (its buffer) and the file on disk differ.

ACP has no dirty flag, so this goes by which of the two changed since they were last compared.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tools.base.line_endings import with_newlines

BufferState = Literal[
    "same",
    "unsaved",  # The buffer is newer than the disk.
    "stale",  # The disk is newer than the buffer.
    "conflict",  # Each has changes that the other lacks.
]


@dataclass(frozen=True)
class BufferComparison:
    """Both versions of a file at one moment, with plain newlines. None means that there is no such file."""

    disk: str | None
    buffer: str | None
    state: BufferState
    # If true, the two have differed ever since they were first compared, so "unsaved" is only a guess.
    is_guess: bool = False

    @property
    def has_unsaved_text(self) -> bool:
        return self.state in ("unsaved", "conflict")

    def lines_only_on_disk(self) -> list[str]:
        """If the state is a guess, return the non-blank lines that the disk has and the buffer lacks.

        Either the user removed them, or the editor has not caught up with the disk.
        """
        if not self.is_guess:
            return []
        missing_from_buffer = _count_lines(self.disk) - _count_lines(self.buffer)
        return [line for line in missing_from_buffer.elements() if line.strip()]


def compare_with_disk(
    disk: str | None, buffer: str | None, last: BufferComparison | None, *, disk_was_rewritten: bool
) -> BufferComparison:
    """Decide which of the two texts is newer, given the `last` comparison of the same file.

    If there is none, a buffer that differs is guessed to be unsaved. But if `disk_was_rewritten`, the disk is
    known to have changes that the buffer lacks, and the two conflict.
    """
    state: BufferState
    if disk == buffer:
        state = "same"
    elif last is not None:
        state = _state_since(last, disk, buffer)
    elif disk_was_rewritten:
        state = "conflict"
    else:
        state = "unsaved"

    is_guess = state == "unsaved" and (last is None or last.is_guess)
    return BufferComparison(disk, buffer, state, is_guess)


def _state_since(last: BufferComparison, disk: str | None, buffer: str | None) -> BufferState:
    """Decide the state of a buffer that differs from the disk, by what has changed since `last`."""
    disk_changed = disk != last.disk
    buffer_changed = buffer != last.buffer

    if not disk_changed and not buffer_changed:
        return last.state

    if not buffer_changed:
        # Only the disk changed. That is a conflict if the buffer had text of its own.
        return "conflict" if last.has_unsaved_text else "stale"

    if buffer == last.disk:
        # The editor reloaded the file, and then the disk changed again.
        return "stale"

    if not disk_changed:
        # Only the buffer changed. That is a conflict if the user typed into an outdated text.
        buffer_was_outdated = last.state in ("stale", "conflict")
        return "conflict" if buffer_was_outdated else "unsaved"

    # Both changed. That is a conflict unless the user saved, and then went on typing.
    saved_then_typed = disk == last.buffer or _buffer_includes_disk_changes(last.disk, disk, buffer)
    return "unsaved" if saved_then_typed else "conflict"


def _buffer_includes_disk_changes(base: str | None, disk: str | None, buffer: str | None) -> bool:
    """Whether the disk gained or lost lines since `base`, and the buffer gained or lost all of those too."""
    base_lines = _count_lines(base)
    disk_lines = _count_lines(disk)
    buffer_lines = _count_lines(buffer)

    gained = disk_lines - base_lines
    lost = base_lines - disk_lines
    if not gained and not lost:
        return False
    return gained <= (buffer_lines - base_lines) and lost <= (base_lines - buffer_lines)


def _count_lines(text: str | None) -> Counter[str]:
    return Counter((text or "").split("\n"))


def normalise_buffer(editor_text: str) -> str:
    """Drop a byte order mark, and make all line endings plain newlines."""
    return with_newlines(editor_text.removeprefix("\ufeff"))


def comparable_buffer_text(
    editor_text: str | None, data: bytes | None, disk: str | None, last: BufferComparison | None
) -> str | None:
    """Return the editor's text in a form that can be compared with `disk`, which is `data` decoded.

    Editors differ in how they decode a file and end its lines. If the editor's text differs from a known
    version only in such a way, nobody typed the difference, and that version is returned.
    """
    if editor_text is None:
        return disk
    if data is None and not editor_text:  # Some editors open a missing file as empty.
        return disk

    text = normalise_buffer(editor_text)
    versions = (disk, last.buffer, last.disk) if last else (disk,)
    known_versions = [version for version in versions if version is not None]
    for version in known_versions:
        if _differs_only_in_line_endings(text, version):
            return version
    if data is not None and disk is not None and _is_another_decoding(text, data, disk):
        return disk

    had_final_newline = bool(known_versions) and known_versions[0].endswith("\n")
    if text and had_final_newline and not text.endswith("\n"):
        return f"{text}\n"
    return text


def _differs_only_in_line_endings(text: str, version: str) -> bool:
    """Allow for editors that drop or add the final newline, or take a stray CR for a newline."""
    if "\r" not in text:
        version = version.replace("\r", "\n")
    if version.endswith("\n"):
        return text in (version, version[:-1], version.rstrip("\n"))
    return text in (version, f"{version}\n")


def _is_another_decoding(text: str, data: bytes, disk: str) -> bool:
    """Whether `text` may be `data` decoded in another encoding than `disk` was.

    Only the ASCII characters are compared, since they are all that the decodings agree on.
    """
    if _is_plain_utf8(data):
        return False
    ascii_text = _only_ascii(text)
    decodings = (disk, with_newlines(data.decode("latin-1")))
    return any(_differs_only_in_line_endings(ascii_text, _only_ascii(decoded)) for decoded in decodings)


def _is_plain_utf8(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _only_ascii(text: str) -> str:
    """Keep only printable ASCII, tabs and line endings, the last as plain newlines."""
    with_plain_newlines = re.sub("\r\n?", "\n", text)
    return re.sub(r"[^\t\n -~]", "", with_plain_newlines)
