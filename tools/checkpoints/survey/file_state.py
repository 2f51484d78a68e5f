"""The state of one path at one moment."""

from typing import NamedTuple

from tools.checkpoints.changes import PathVersion, version_of
from tools.checkpoints.survey.survey import CHANGED, MODE, Stamp


class FileState(NamedTuple):
    """What was at a path. With no stamp, nothing was."""

    stamp: Stamp | None = None
    blob: str = ""

    @property
    def version(self) -> PathVersion | None:
        return version_of(self.stamp[MODE], self.blob) if self.stamp else None

    @property
    def is_known(self) -> bool:
        version = self.version
        return version is None or version.is_known

    @property
    def changed_ns(self) -> int:
        return self.stamp[CHANGED] if self.stamp else 0

    def is_same_as(self, other: "FileState") -> bool:
        if self.is_known and other.is_known:
            return self.version == other.version
        if self.stamp is None or other.stamp is None:
            return False
        return self.stamp[:CHANGED] == other.stamp[:CHANGED]


ABSENT = FileState()
