"""Looks up single paths in a survey."""

import os
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from tools.checkpoints.survey.coverage import Coverage
from tools.checkpoints.survey.file_state import ABSENT, FileState
from tools.checkpoints.survey.stamps import is_settled, list_folder
from tools.checkpoints.survey.survey import Survey


class SurveyIndex:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._states_by_folder: dict[str, dict[str, FileState]] = {}

    def state_of(self, path: str) -> FileState:
        """Return `path` as the survey found it, or ABSENT if the survey does not list it."""
        folder = os.path.dirname(path)
        listing = self._survey.get(folder)
        if listing is None:
            return ABSENT

        if folder not in self._states_by_folder:
            states = map(FileState, listing.stamps, listing.blobs)
            self._states_by_folder[folder] = dict(zip(listing.paths, states, strict=True))
        return self._states_by_folder[folder].get(path, ABSENT)

    def is_settled(self, path: str) -> bool:
        """Whether any change to `path` since the survey would show in its stamp."""
        stamp = self.state_of(path).stamp
        return stamp is not None and is_settled(stamp, self._survey[os.path.dirname(path)].taken_ns)

    def is_in_ignored_folder(self, path: str) -> bool:
        """Whether `path` lies below a folder that the survey saw but did not look into."""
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
        self._skipped_by_folder: dict[str, str] = {}
        self._coverage_by_folder: dict[str, Coverage] = {}

    def skipped_folder(self, folder: str) -> str:
        """Return the outermost folder at or above `folder` that is not looked into, or an empty string."""
        parent = os.path.dirname(folder)
        if folder in self._before or folder in self._roots or parent == folder:
            return ""
        if folder in self._skipped_by_folder:
            return self._skipped_by_folder[folder]

        skipped = self.skipped_folder(parent)
        if not skipped and not os.path.isdir(folder):
            return ""  # This answer is not cached, since the folder can be judged only once it is there.
        if not skipped and not self._will_look_into(folder, parent):
            skipped = folder
        self._skipped_by_folder[folder] = skipped
        return skipped

    def _will_look_into(self, folder: str, parent: str) -> bool:
        if parent in self._before and folder in self._before[parent].ignored:
            return False
        return self._coverage_in(parent).covers(folder)

    def _coverage_in(self, folder: str) -> Coverage:
        """Return the ignore rules in force in `folder`, which are read once."""
        if folder not in self._coverage_by_folder:
            parent = os.path.dirname(folder)
            if folder in self._roots or parent == folder:
                outer = Coverage.above(Path(folder), self._excluded)
            else:
                outer = self._coverage_in(parent)
            paths, stamps = list_folder(folder)
            self._coverage_by_folder[folder] = outer.within(folder, paths, stamps)
        return self._coverage_by_folder[folder]


def parents_of(path: str) -> Iterator[str]:
    """Yield the folders above `path`, the nearest first."""
    parent = os.path.dirname(path)
    while parent != path:
        yield parent
        path = parent
        parent = os.path.dirname(path)
