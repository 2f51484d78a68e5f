"""One command's use of the trash, from before it starts until its changes are known. This blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tools.checkpoints.areas import Areas
from tools.checkpoints.changes import Change, Version
from tools.checkpoints.completion import Completion
from tools.checkpoints.originals import LOG_NAME, Originals
from tools.checkpoints.preserver import Preserver
from tools.checkpoints.privacy import PrivatePaths
from tools.checkpoints.store import Store
from tools.checkpoints.survey import Survey
from tools.checkpoints.unwatched import keep_in_advance
from tools.limits import ToolLimits
from tools.workspace import Confinement, Folders


@dataclass
class Safekeeping:
    """After a kill, a new one with the same `record_folder` can `complete` what another began."""

    store: Store
    limits: ToolLimits
    folders: Folders
    private: PrivatePaths
    record_folder: Path

    def begin(self, before: Survey, confinement: Confinement | None, *, in_advance: bool) -> Preserver:
        """Returns the command's observer. One that cannot be watched has its files kept `in_advance`."""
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

    def complete(
        self,
        surveyed: Sequence[Change],
        started_ns: int,
        *,
        found: Mapping[str, Version | None],
        was_watched: bool,
        is_copy: bool,
    ) -> tuple[list[Change], set[str]]:
        """All changes, and the paths that the command was seen to write where no survey held them.

        `found` has what was at further paths, for when the surveys could not be compared.
        """
        originals = self._originals
        for path, version in found.items():
            originals.versions.setdefault(path, version)

        areas = Areas(self.folders, self.private.never_copied)
        completion = Completion(
            self.store.trash, originals, areas, self.limits, started_ns, was_watched, is_copy
        )
        with self.store.explained():
            changes = completion.complete(surveyed)
        return changes, set(originals.versions) if was_watched else set()

    @cached_property
    def _originals(self) -> Originals:
        return Originals(self.store.trash, self.record_folder / LOG_NAME)
