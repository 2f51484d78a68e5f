"""One reading of a text file."""

from dataclasses import dataclass, replace
from pathlib import Path

from tools.base.diffs import unified_diff
from tools.base.encoding import Encoding
from tools.base.encoding_detection import declared_encoding
from tools.base.errors import ToolError
from tools.base.line_endings import dominant_line_ending, with_endings
from tools.documents.buffer_conflicts import BufferComparison
from tools.workspace.interface import FileInfo


@dataclass(frozen=True)
class TextDocument:
    """One reading of a file."""

    path: Path
    info: FileInfo | None
    data: bytes | None  # on disk
    encoding: Encoding
    raw: str | None  # the newest text, with the file's own line endings; None if there is no such file
    comparison: BufferComparison
    in_editor: bool  # the editor can serve this file
    editor_failed: bool = False  # it may hold unsaved text that it did not show
    editor_alters_endings: bool = False  # its text differs from the file's in line endings that nobody typed

    @property
    def text(self) -> str | None:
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
        """The one to write `raw` in. A file that has only ASCII so far may declare which it is to have."""
        is_undecided = self.data and self.data.isascii() and self.encoding == Encoding()
        return declared_encoding(raw) if is_undecided and not raw.isascii() else self.encoding

    def preferring_editor_text(self) -> "TextDocument":
        """With the editor's text taken for the newer, even in a conflict."""
        if self.comparison.state != "conflict":
            return self
        raw = with_endings(self.comparison.buffer or "", dominant_line_ending(self.raw or ""))
        return replace(self, raw=raw, sighting=replace(self.comparison, standing="unsaved"))

    def describe_other_version(self) -> str:
        """What the model should know about the version that it is not shown."""
        if self.editor_failed:
            return "[This is the disk's text. The editor did not show its own.]"
        if self.comparison.state in ("same", "stale"):
            return ""
        difference = unified_diff(self.comparison.disk or "", self.comparison.buffer or "", max_lines=40)
        if self.comparison.lines_only_on_disk():
            lead = (
                "This is the editor's text, which is either unsaved or behind the disk. Commands see the disk"
            )
        elif self.comparison.state == "unsaved":
            lead = "This is the editor's unsaved text. Commands and search see the disk, which differs"
        else:
            lead = (
                "This is the disk's text. The editor holds a different version, so the file cannot be "
                "changed until the user saves or reloads it"
            )
        return f"[{lead} (- disk, + editor):\n{difference}]"
