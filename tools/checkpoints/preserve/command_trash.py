"""One command's use of the trash, from before it starts until its changes are known. This blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.changes import FileChange, FileVersion
from tools.checkpoints.preserve.complete_changes import ChangeCompleter
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.preserve.unwatched import keep_in_advance
from tools.checkpoints.records.originals import LOG_NAME, Originals
from tools.checkpoints.records.write_log import LoggedWrites
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.private_paths import PrivatePaths
from tools.checkpoints.survey.survey import Survey
from tools.workspace.folders import Folders
from tools.workspace.interface import Confinement


@dataclass
class CommandTrash:
    """After a kill, a new one with the same `record_folder` can complete what another began."""

    store: ShadowStore
    limits: ToolLimits
    folders: Folders
    private: PrivatePaths
    record_folder: Path
    is_copy: bool  # The workspace is a subagent's, and will be gone when its changes are merged.
    command_line: str = ""  # It is not known after a kill.

    def start_preserving(
        self, before: Survey, confinement: Confinement | None, *, in_advance: bool
    ) -> Preserver:
        """Return the observer that keeps files just before the command changes them.

        A command that cannot be watched has its files kept `in_advance`. Whatever is too much for that is
        made read-only in its `confinement`.
        """
        preserver = Preserver(
            self.store,
            self._originals,
            self.folders,
            self.limits,
            private=self.private if in_advance else self.private.never_copied,
            survey=before,
            may_refuse=confinement is not None,
        )
        if in_advance:
            unkept = keep_in_advance(preserver, self.limits) if before else list(self.folders.roots)
            if confinement is not None:
                confinement.read_only.extend(unkept)
        return preserver

    def complete_changes(
        self, surveyed: Sequence[FileChange] | None, writes: LoggedWrites, started_ns: int
    ) -> list[FileChange]:
        """Return all that changed, given the differences between the surveys, or None if one is missing."""
        if surveyed is None:  # The write log then has to stand in for the first survey.
            for path, steps in writes.steps.items():
                if steps[0].found.is_known:
                    self._originals.versions.setdefault(path, steps[0].found.version)

        completer = ChangeCompleter(
            self.store.trash,
            self._originals,
            AreaClassifier(self.folders, self.private.never_copied),
            self.limits,
            started_ns,
            was_watched=writes.is_watched,
            command_line=self.command_line,
            keeps_results=self.is_copy,
        )
        with self.store.explain_errors():
            return completer.complete(surveyed or ())

    @property
    def original_versions(self) -> Mapping[str, FileVersion | None]:
        """What was at each unsurveyed path before the command changed it."""
        return self._originals.versions

    @cached_property
    def _originals(self) -> Originals:
        return Originals(self.store.trash, self.record_folder / LOG_NAME)
