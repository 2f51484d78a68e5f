"""The state of one path at one moment, as surveys and write logs record it."""

from typing import NamedTuple

from tools.checkpoints.changes import FileVersion, version_of
from tools.checkpoints.survey.stamps import CHANGED, MODE, Stamp, looks_unmodified


class FileState(NamedTuple):
    stamp: Stamp | None = None  # None if nothing was at the path.
    blob: str = ""  # Empty if the contents were not read.

    @property
    def version(self) -> FileVersion | None:
        return version_of(self.stamp[MODE], self.blob) if self.stamp else None

    @property
    def is_known(self) -> bool:
        """Whether the contents are known, or there are none to know."""
        version = self.version
        return version is None or version.is_known

    @property
    def changed_ns(self) -> int:
        """The time of the last change, or 0 if nothing was at the path."""
        return self.stamp[CHANGED] if self.stamp else 0

    def is_same_as(self, other: "FileState") -> bool:
        """Compare by content where both contents are known, and otherwise by stamp."""
        if self.is_known and other.is_known:
            return self.version == other.version
        if self.stamp is None or other.stamp is None:
            return False
        return looks_unmodified(self.stamp, other.stamp)


ABSENT = FileState()
