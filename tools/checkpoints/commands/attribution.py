"""Sorts what changed while a command ran: the command's work, someone else's, and what may be either."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tools.checkpoints.changes import PathChange, PathVersion, blobs_of
from tools.checkpoints.records.command_record import CommandFindings, CommandStart
from tools.checkpoints.records.write_log import LoggedWrites, WriteStep
from tools.checkpoints.survey.file_state import FileState
from tools.checkpoints.survey.index import SurveyIndex, parents_of
from tools.checkpoints.survey.survey import Survey, read_stamps

Author = Literal["command", "unsure", "probably_other", "other"]

# `rm`, `mv` and `sed -i` do their work at once. What happens to their files later may be the user's doing.
_NAMED_WRITES_NS = 1_000_000_000
_MAX_OTHERS = 200
_MOVED_IN = PathVersion("file")  # how a survey marks a file that came from out of its sight


@dataclass
class Attribution:
    start: CommandStart
    writes: LoggedWrites
    before: Survey
    after: Survey
    accounted_for: Collection[str]  # the contents that other calls have replaced or written meanwhile
    ended_ns: int  # the command had certainly ended by then
    ran_ns: int
    kept: Mapping[
        str, PathVersion | None
    ]  # what it was seen to replace and no survey holds, with or without steps
    _findings: CommandFindings = field(default_factory=CommandFindings)

    def sort(self, differences: Sequence[PathChange]) -> CommandFindings:
        """`differences` are those between the two surveys."""
        by_path = {change.path: change for change in differences}
        for path, steps in sorted(self.writes.steps.items()):
            self._add_written(path, steps, by_path.pop(path, None))

        authors = {path: self._author_of(change) for path, change in by_path.items()}
        holding_others = {
            folder for path, author in authors.items() if author == "other" for folder in parents_of(path)
        }
        for path, change in by_path.items():
            if authors[path] == "command":
                self._add(change)
            elif authors[path] == "other" or path in holding_others:
                continue
            elif authors[path] == "unsure":
                self._findings.unsure.append(change)
            elif len(self._findings.others) < _MAX_OTHERS:
                self._findings.others.append(path)
        return self._findings

    @cached_property
    def _now(self) -> SurveyIndex:
        return SurveyIndex(self.after)

    @cached_property
    def _blobs_before(self) -> set[str]:
        return {blob for listing in self.before.values() for blob in listing.blobs if blob}

    def _add(self, change: PathChange) -> None:
        time_ns = self._state_of(change.path).changed_ns or self.start.began_ns
        self._findings.changes.append((max(time_ns, self.start.began_ns), change))

    def _is_surveyed(self, path: str) -> bool:
        if not self.after or self._now.is_in_ignored_folder(path):
            return False
        return not SurveyIndex(self.before).is_in_ignored_folder(path)

    def _state_of(self, path: str) -> FileState:
        if self._is_surveyed(path):
            return self._now.state_of(path)
        stamps = read_stamps([path])
        return FileState(stamps[0] if stamps else None)

    def _add_unsurveyed(self, change: PathChange, steps: list[WriteStep]) -> None:
        """Only its first and last versions are known, so it is in doubt if anyone else wrote it meanwhile."""
        now = self._state_of(change.path)
        left = self._left_by(steps[-1], now)
        if len(steps) == 1 and left is not None and left.is_same_as(now):
            self._add(change)
        else:
            self._findings.unsure.append(change)

    def _add_around_saves(self, whole: PathChange, steps: list[WriteStep]) -> None:
        """Someone saved the file between the steps. Undo can go back to that, if to nothing before it."""
        befores = [whole.before, *(step.found.version for step in steps[1:])]
        afters = [*(step.left.version if step.left else None for step in steps[:-1]), whole.after]
        changes = [PathChange(whole.path, *versions) for versions in zip(befores, afters, strict=True)]

        now = self._state_of(whole.path)
        left = self._left_by(steps[-1], now)
        if left is not None and left.is_same_as(now):
            self._findings.changes += zip((step.time_ns for step in steps), changes, strict=True)
        else:
            self._findings.unsure += changes

    def _add_around_kept_save(self, path: str, step: WriteStep, difference: PathChange | None) -> None:
        """The file was kept in the middle of the step. Only what came before that is in doubt."""
        now = self._state_of(path)
        whole = difference or PathChange(
            path, self.kept.get(path), now.version if now.is_known else self.kept.get(path)
        )
        before = step.found.version if step.found.is_known else whole.before
        if now.stamp is None or (step.left is not None and step.left.is_same_as(now)):
            self._findings.unsure.append(PathChange(path, before, step.save.version))
            # With this time it is stored in the same entry as the part in doubt.
            self._findings.changes.append((self.ended_ns, PathChange(path, step.save.version, whole.after)))
        else:
            self._findings.unsure.append(PathChange(path, before, whole.after))

    def _add_written(self, path: str, steps: list[WriteStep], difference: PathChange | None) -> None:
        """A path that the command was seen to write."""
        if difference and _is_ignored_folder(difference):
            self._add(difference)
            return

        if steps[-1].is_shared and steps[-1].save.blob:
            self._add_around_kept_save(path, steps[-1], difference)
            return

        has_save = any(step.found.blob for step in steps[1:])
        if not self._is_surveyed(path):
            if has_save:
                unchanged = PathChange(path, self.kept.get(path), self.kept.get(path))
                self._add_around_saves(difference or unchanged, steps)
            elif difference is not None:
                self._add_unsurveyed(difference, steps)
            return

        first, now = steps[0].found, self._now.state_of(path)
        original, latest = first.version, now.version
        if difference is not None:
            # The log has no copy of a large file, and does not know where a file was moved in from.
            if not first.is_known or difference.before == _MOVED_IN:
                original = difference.before
            latest = difference.after
        if has_save and any(step.left and not step.left.is_known for step in steps[:-1]):
            self._add_around_saves(PathChange(path, original, latest), steps)
            return

        changes = []
        for step in steps:
            left = self._left_by(step, now if step is steps[-1] else None)
            if left is None:
                if not first.is_same_as(now):
                    self._findings.unsure.append(PathChange(path, original, latest))
                return
            if not step.found.is_same_as(left):
                before = original if step is steps[0] else step.found.version
                after = latest if left is now else left.version
                changes.append((step.time_ns, PathChange(path, before, after)))
        self._findings.changes += changes

    def _left_by(self, step: WriteStep, now: FileState | None) -> FileState | None:
        """The file as the step left it, if that is certain. `now` is given for the last step."""
        if step.is_shared:
            return None
        if step.left is not None and step.left.is_known:
            return step.left
        if now is None:
            return None
        if step.left is not None:
            return now if now.is_same_as(step.left) else None
        # Talaria was killed in the middle of the step.
        return now if now.changed_ns <= self.writes.current_ns else None

    def _author_of(self, change: PathChange) -> Author:
        """For a path that the command was not seen to write."""
        changed_ns = self._state_of(change.path).changed_ns
        if change.path in self.kept and not _is_ignored_folder(change):
            return "unsure" if changed_ns > self.ended_ns or change.path in self.writes.saved else "command"

        unseen = self.start.unseen_author
        if not self.writes.is_watched and unseen != "its":
            unseen = "unsure"

        places = [change.path, *parents_of(change.path)]
        if _is_ignored_folder(change):
            # Undo leaves these in any case, so there is nothing to ask.
            is_written = any(place in self.writes.inside for place in places)
            is_moved = any(place in self.writes.moved for place in places)
            is_removed = change.after is None and os.path.dirname(change.path) in self.writes.steps
            return (
                "command" if is_written or is_moved or is_removed or unseen in ("unsure", "its") else "other"
            )

        if any(changed_ns <= self.writes.moved.get(place, -1) for place in places):
            return "command"
        if changed_ns > self.ended_ns:
            return "other"
        if any(place in self.writes.inside for place in places):
            is_surveyed = os.path.dirname(change.path) in self.after
            return "unsure" if is_surveyed else "command"
        if unseen == "not_its":
            return "other"

        is_named = unseen == "unsure" and self._is_named(change, places)
        if change.path in self.writes.saved:
            return "unsure" if is_named else "probably_other"
        if is_named and changed_ns < self.start.began_ns + _NAMED_WRITES_NS:
            return "unsure" if self._may_hold_early_save(change) else "command"
        blobs = blobs_of([change])
        if blobs and blobs.issubset(self.accounted_for):
            return "other"
        if unseen == "its":
            return "command"
        return "unsure" if unseen == "unsure" else "probably_other"

    def _may_hold_early_save(self, change: PathChange) -> bool:
        """New text in a file that the user could have had open is the command's only if it ended at once."""
        before, after = change.before, change.after
        if before is None or after is None or after.kind != "file" or after.blob == before.blob:
            return False
        return self.start.may_wait or self.ran_ns > _NAMED_WRITES_NS

    def _is_named(self, change: PathChange, places: list[str]) -> bool:
        if change.path in self.start.named_paths:
            return True
        if change.before is None and change.after is not None and change.after.kind == "folder":
            inside = os.path.join(change.path, "")
            if any(path.startswith(inside) for path in self.start.named_paths):
                return True  # `mkdir -p` makes the folders on the way.
        if not any(place in self.start.named_paths for place in places):
            return False

        # To name a folder is to delete, move, copy or chmod what is in it, which writes no new text.
        after = change.after
        return after is None or after.kind == "folder" or after.blob in self._blobs_before


def _is_ignored_folder(change: PathChange) -> bool:
    return any(version and version.kind == "ignored" for version in (change.before, change.after))
