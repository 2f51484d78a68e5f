"""One reading of a text file, from the disk and from the editor."""

from dataclasses import dataclass, replace
from pathlib import Path

from tools.base.diffs import unified_diff
from tools.base.encoding import Encoding
from tools.base.encoding_detection import declared_encoding
from tools.base.errors import ToolError
from tools.base.line_endings import dominant_line_ending, with_endings
from tools.documents.buffer_conflicts import BufferComparison
from tools.workspace.interface import FileInfo

_MAX_DIFF_LINES = 40


@dataclass(frozen=True)
class TextDocument:
    """A file at one moment. Its newest text is the editor's if that is unsaved, and otherwise the disk's."""

    path: Path
    info: FileInfo | None
    data: bytes | None  # The bytes on disk.
    encoding: Encoding
    raw: str | None  # The newest text, with the file's own line endings. None if there is no such file.
    comparison: BufferComparison
    in_editor: bool  # Whether the editor gave its text for this file.
    editor_failed: bool = False  # If true, the editor may hold unsaved text that it did not show.
    editor_alters_endings: bool = False  # If true, the editor's text has line endings that nobody typed.

    @property
    def text(self) -> str | None:
        """The newest text, with plain newlines."""
        return self.comparison.buffer if self.comparison.state == "unsaved" else self.comparison.disk

    @property
    def content(self) -> bytes | None:
        """The bytes of the newest text, whether or not they are on disk."""
        if self.raw is None or self.comparison.state != "unsaved":
            return self.data
        try:
            return self.encoding.encode(self.raw)
        except ToolError:
            return self.raw.encode(errors="replace")

    def encoding_for(self, raw: str) -> Encoding:
        """Return the encoding in which to save `raw` as this file's text.

        That is the file's own, unless it gets its first characters beyond ASCII: then `raw` may declare one.
        """
        is_only_ascii_so_far = self.data and self.data.isascii() and self.encoding == Encoding()
        if is_only_ascii_so_far and not raw.isascii():
            return declared_encoding(raw)
        return self.encoding

    def preferring_editor_text(self) -> "TextDocument":
        """Return this reading with a conflict, if it has one, decided in favour of the editor's text."""
        if self.comparison.state != "conflict":
            return self
        raw = with_endings(self.comparison.buffer or "", dominant_line_ending(self.raw or ""))
        return replace(self, raw=raw, comparison=replace(self.comparison, state="unsaved"))

    def describe_other_version(self) -> str:
        """Tell the model how the version that it is not shown differs, or return "" if it need not know."""
        if self.editor_failed:
            return "[This is the disk's text. The editor did not show its own.]"
        comparison = self.comparison
        if not comparison.has_unsaved_text:
            return ""

        if comparison.lines_only_on_disk():
            lead = (
                "This is the editor's text, which is either unsaved or behind the disk. Commands see the disk"
            )
        elif comparison.state == "unsaved":
            lead = "This is the editor's unsaved text. Commands and search see the disk, which differs"
        else:
            lead = (
                "This is the disk's text. The editor holds a different version, so the file cannot be "
                "changed until the user saves or reloads it"
            )
        difference = unified_diff(comparison.disk or "", comparison.buffer or "", max_lines=_MAX_DIFF_LINES)
        return f"[{lead} (- disk, + editor):\n{difference}]"
