"""Looks up single paths in a survey."""

import os
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from tools.checkpoints.survey.coverage import Coverage
from tools.checkpoints.survey.file_state import ABSENT, FileState
from tools.checkpoints.survey.survey import Survey, is_settled, list_folder


class SurveyIndex:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._states: dict[str, dict[str, FileState]] = {}

    def state_of(self, path: str) -> FileState:
        folder = os.path.dirname(path)
        listing = self._survey.get(folder)
        if listing is None:
            return ABSENT
        if folder not in self._states:
            states = map(FileState, listing.stamps, listing.blobs)
            self._states[folder] = dict(zip(listing.paths, states, strict=True))
        return self._states[folder].get(path, ABSENT)

    def is_settled(self, path: str) -> bool:
        """Whether any change to `path` since the survey would show in its stamp."""
        stamp = self.state_of(path).stamp
        return stamp is not None and is_settled(stamp, self._survey[os.path.dirname(path)].taken_ns)

    def is_in_ignored_folder(self, path: str) -> bool:
        for folder in parents_of(path):
            listing = self._survey.get(os.path.dirname(folder))
            if listing is not None:
                return folder in listing.ignored
        return False


class CoverageForecast:
    """Which folders the survey after a command will look into, including those that the command makes."""

    def __init__(self, before: Survey, roots: Collection[str], excluded: Container[str]) -> None:
        self._before = before
        self._roots = roots
        self._excluded = excluded
        self._skipped: dict[str, str] = {}
        self._rules: dict[str, Coverage] = {}

    def skipped_folder(self, folder: str) -> str:
        """The outermost folder around or at `folder` that is not looked into. Empty if there is none."""
        parent = os.path.dirname(folder)
        if folder in self._before or folder in self._roots or parent == folder:
            return ""
        if folder in self._skipped:
            return self._skipped[folder]

        skipped = self.skipped_folder(parent)
        if not skipped and not os.path.isdir(folder):
            return ""  # It is judged once it is there.
        if not skipped and not self._covers(parent, folder):
            skipped = folder
        self._skipped[folder] = skipped
        return skipped

    def _covers(self, parent: str, folder: str) -> bool:
        if parent in self._before and folder in self._before[parent].ignored:
            return False
        return self._rules_in(parent).covers(folder)

    def _rules_in(self, folder: str) -> Coverage:
        if folder not in self._rules:
            parent = os.path.dirname(folder)
            if folder in self._roots or parent == folder:
                outer = Coverage.above(Path(folder), self._excluded)
            else:
                outer = self._rules_in(parent)
            self._rules[folder] = outer.within(folder, *list_folder(folder))
        return self._rules[folder]


def parents_of(path: str) -> Iterator[str]:
    """The nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield parent
        path = parent
