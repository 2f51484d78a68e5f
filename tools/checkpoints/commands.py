"""Finds out what a command has changed, by a survey before it and another after."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from tools.backends import disk
from tools.cancellation import in_thread, uninterrupted
from tools.checkpoints import survey
from tools.checkpoints.changes import Change, Version, blobs_of
from tools.checkpoints.restore import look
from tools.checkpoints.store import Store
from tools.checkpoints.survey import Survey, TooManyFilesError
from tools.checkpoints.survey_cache import SurveyCache
from tools.checkpoints.witness import TOO_MANY_FILES, Notices, Witness
from tools.errors import CheckpointError
from tools.limits import ToolLimits
from tools.workspace import Workspace

log = logging.getLogger(__name__)

_SLOW_S = 1.5


class CommandCheckpoints:
    def __init__(
        self,
        session_id: str,
        workspace: Workspace,
        witness: Witness,
        notices: Notices,
        *,
        excluded: Collection[str],
        is_copy: bool,
        linked: Sequence[Path],
    ) -> None:
        """If the workspace `is_copy` of a project, `linked` are the project's files that it has links to."""
        self.surveys = SurveyCache(excluded, is_saved=not is_copy)
        self._session_id = session_id
        self._workspace = workspace
        self._witness = witness
        self._notices = notices
        self._linked = linked
        self._too_large: tuple[Path, ...] = ()

    @asynccontextmanager
    async def around(self, call_id: str, store: Store, limits: ToolLimits) -> AsyncIterator[None]:
        roots = self._workspace.folders.roots
        before = None if roots == self._too_large else await self._survey_before(store, roots, limits)
        if before is None:
            await self._report_gap(call_id, TOO_MANY_FILES)
            yield
            return
        try:
            async with self._watching_linked(call_id, store, limits):
                yield
        finally:
            await uninterrupted(self._survey_after(call_id, store, roots, limits, *before))

    @asynccontextmanager
    async def _watching_linked(self, call_id: str, store: Store, limits: ToolLimits) -> AsyncIterator[None]:
        """Outside the sandbox a command can write through a link."""

        def sight(path: Path) -> tuple[object, Version | None, bytes | None]:
            return disk.describe(path), *look(str(path), limits.checkpoint_file_bytes)

        def compare() -> list[Change]:
            changes = []
            for path, (stamp, old, old_data) in before.items():
                new_stamp, new, new_data = sight(path)
                if (stamp, old) != (new_stamp, new):
                    store.put(data for data in (old_data, new_data) if data is not None)
                    changes.append(Change(str(path), old, new))
            store.hold(self._session_id, blobs_of(changes))
            return changes

        async def look_again() -> None:
            if changes := await asyncio.to_thread(compare):
                await self._witness.changed(call_id, changes)

        before = await asyncio.to_thread(lambda: {p: sight(p) for p in self._linked}) if self._linked else {}
        try:
            yield
        finally:
            if before:
                await uninterrupted(look_again())

    async def _survey_before(
        self, store: Store, roots: tuple[Path, ...], limits: ToolLimits
    ) -> tuple[Survey, int] | None:
        detail = "The first in a large project takes a while. Later ones read only what has changed."
        slow = asyncio.get_running_loop().call_later(
            _SLOW_S, self._notices.tell, "Taking a checkpoint", detail
        )
        try:
            return await in_thread(lambda stop: self.surveys.take_first(store, roots, limits, stop))
        except TooManyFilesError:
            self._too_large = roots
            return None
        finally:
            slow.cancel()

    async def _survey_after(
        self,
        call_id: str,
        store: Store,
        roots: tuple[Path, ...],
        limits: ToolLimits,
        before: Survey,
        since_ns: int,
    ) -> None:
        def compare() -> list[Change]:
            after = self.surveys.take_second(store, roots, limits, before)
            changes = survey.differences(before, after, since_ns)
            if changes and (theirs := store.edited_by_others(self._session_id, since_ns)):
                changes = [c for c in changes if not ((last := c.after or c.before) and last.blob in theirs)]
            store.hold(self._session_id, blobs_of(changes))
            return changes

        try:
            changes = await asyncio.to_thread(compare)
        except (CheckpointError, TooManyFilesError) as error:  # the command has run, and its result stands
            log.warning("No checkpoint after a command: %r", error)
            await self._report_gap(call_id, str(error).rstrip(".") or TOO_MANY_FILES)
        else:
            if changes:
                await self._witness.changed(call_id, changes)

    async def _report_gap(self, call_id: str, gap: str) -> None:
        self._notices.tell_of_gap(gap)
        await self._witness.changed(call_id, (), gap)
