"""Takes one survey after another, each reading only what has changed since the last. This blocks."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path

from tools.base.limits import ToolLimits
from tools.checkpoints.store.shadow_store import ShadowStore, read_edition
from tools.checkpoints.survey.saved_survey import load_survey, save_survey
from tools.checkpoints.survey.survey import Survey, Surveyor
from tools.checkpoints.survey.untouched_folders import UntouchedFolderFinder

_FILES_READ_BETWEEN_SAVES = 100


class SurveyCache:
    def __init__(self, excluded: Container[str], *, is_saved: bool) -> None:
        """A cache that `is_saved` leaves its survey in the store, for later processes to start from."""
        self.latest: Survey = {}
        self._excluded = excluded
        self._is_saved = is_saved
        self._store_edition = b""  # As it was when `latest` was taken.
        self._untouched_finder = UntouchedFolderFinder()
        self._files_read_since_save = 0

    def take_before(
        self, store: ShadowStore, roots: Sequence[Path], limits: ToolLimits, stop: Callable[[], bool]
    ) -> tuple[Survey, int]:
        """Take the survey before a command. Return it with the time at which it began."""
        with store.explain_errors():
            edition = read_edition(store)
            previous = self.latest
            if edition != self._store_edition:  # `latest` may name contents that the store has dropped.
                previous = load_survey(store) if self._is_saved else {}

            surveyor = Surveyor(store, limits, self._excluded, previous, stop)
            survey = self._take_and_remember(surveyor, roots)
            if not stop():
                self._store_edition = edition
            return survey, surveyor.started_ns

    def take_after(
        self, store: ShadowStore, roots: Sequence[Path], limits: ToolLimits, before: Survey
    ) -> Survey:
        """Take the survey after a command. It looks into the same folders as `before`, so the two compare."""
        with store.explain_errors():
            surveyor = Surveyor(store, limits, self._excluded, before, lambda: False, same_coverage=True)
            survey = self._take_and_remember(surveyor, roots)
            # The index for the next survey is built while the model thinks.
            self._untouched_finder.prepare(survey, surveyor.started_ns)
            return survey

    def _take_and_remember(self, surveyor: Surveyor, roots: Sequence[Path]) -> Survey:
        """Take a survey and, unless it was stopped, make it the latest. Save it now and then."""
        surveyor.untouched = self._untouched_finder.untouched(surveyor.store, surveyor.previous)
        survey = surveyor.take(roots)
        if surveyor.stop():
            return survey

        self.latest = survey
        self._files_read_since_save += len(surveyor.files_to_read)
        is_save_due = not surveyor.previous or self._files_read_since_save >= _FILES_READ_BETWEEN_SAVES
        if self._is_saved and is_save_due:
            save_survey(surveyor.store, survey)
            self._files_read_since_save = 0
        return survey
