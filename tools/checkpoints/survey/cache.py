"""Takes one survey after another, each reading only what has changed since the last."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.store.shadow_store import ShadowStore, read_edition
from tools.checkpoints.survey import survey
from tools.checkpoints.survey.survey import Survey, Surveyor
from tools.checkpoints.survey.untouched_folders import UntouchedFolderFinder

_FILES_READ_BETWEEN_SAVES = 100


class SurveyCache:
    """Everything here blocks."""

    def __init__(self, excluded: Container[str], *, is_saved: bool) -> None:
        """One that `is_saved` leaves its survey in the store, for later processes to start from."""
        self.latest: Survey = {}
        self._excluded = excluded
        self._is_saved = is_saved
        self._edition = b""  # of the store, when `latest` was taken
        self._lookout = UntouchedFolderFinder()
        self._files_read = 0

    def take_before(
        self, store: ShadowStore, roots: Sequence[Path], limits: ToolLimits, stop: Callable[[], bool]
    ) -> tuple[Survey, int]:
        """The survey before a command, and its time."""
        with store.explain_errors():
            edition = read_edition(store)
            known = self.latest
            if edition != self._edition:
                known = survey.load_saved(store) if self._is_saved else {}

            surveyor = Surveyor(store, limits, self._excluded, known, stop)
            taken = self._take(surveyor, roots)
            if not stop():
                self._edition = edition
            return taken, surveyor.started_ns

    def take_after(
        self, store: ShadowStore, roots: Sequence[Path], limits: ToolLimits, first: Survey
    ) -> Survey:
        """The survey after a command. It looks into the same folders as `first`, so the two compare."""
        with store.explain_errors():
            surveyor = Surveyor(store, limits, self._excluded, first, lambda: False, same_coverage=True)
            taken = self._take(surveyor, roots)
            self._lookout.prepare(taken, surveyor.started_ns)  # while the model thinks
            return taken

    def _take(self, surveyor: Surveyor, roots: Sequence[Path]) -> Survey:
        surveyor.untouched = self._lookout.untouched(surveyor.store, surveyor.known)
        taken = surveyor.take(roots)
        if surveyor.stop():
            return taken

        self.latest = taken
        self._files_read += len(surveyor.unread)
        if self._is_saved and (not surveyor.known or self._files_read >= _FILES_READ_BETWEEN_SAVES):
            survey.save(surveyor.store, taken)
            self._files_read = 0
        return taken
