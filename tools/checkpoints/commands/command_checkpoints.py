"""Finds out what a command has changed: by a survey before it, a log of its writes, and a survey after."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tools.base import durable_writes
from tools.base.cancellation import run_stoppable_in_thread, uninterrupted
from tools.base.errors import CheckpointError
from tools.base.limits import ToolLimits
from tools.checkpoints.changes import PathChange, blobs_of
from tools.checkpoints.commands.attribution import Attribution
from tools.checkpoints.commands.command_call import CommandCall
from tools.checkpoints.commands.write_tracker import WriteTracker
from tools.checkpoints.preserve.command_trash import CommandTrash
from tools.checkpoints.preserve.preserver import Preserver
from tools.checkpoints.records.command_record import CommandFindings, CommandRecord, CommandStart
from tools.checkpoints.records.write_log import LoggedWrites, WriteLog, read_writes
from tools.checkpoints.reporter import TOO_MANY_FILES, CheckpointNotices, CheckpointReporter
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey import survey
from tools.checkpoints.survey.cache import SurveyCache
from tools.checkpoints.survey.private_paths import PrivatePaths
from tools.checkpoints.survey.survey import Survey, TooManyFilesError
from tools.checkpoints.worktrees.linked_files import LinkedFiles
from tools.workspace.interface import Workspace
from tools.workspace.write_observers import observing_writes

log = logging.getLogger(__name__)

_SLOW_S = 1.5
_HEARTBEAT_S = 0.25
_OUTLIVES_HEARTBEAT_NS = 5_000_000_000  # A killed Talaria's commands have been ended by then.
_RECORD_LOST = "Talaria stopped while it ran, and its checkpoint is damaged"


@dataclass
class _Run:
    """A command that this process is running."""

    record: CommandRecord
    start: CommandStart
    before: Survey  # empty if none could be taken
    write_log: WriteLog
    tracker: WriteTracker
    safekeeping: CommandTrash
    preserver: Preserver
    linked: LinkedFiles


class CommandCheckpoints:
    def __init__(
        self,
        session_id: str,
        workspace: Workspace,
        witness: CheckpointReporter,
        notices: CheckpointNotices,
        *,
        excluded: PrivatePaths,
        hold_changes: Callable[[ShadowStore, Sequence[PathChange]], None],
        is_copy: bool,
        linked: Sequence[Path],
    ) -> None:
        """If the workspace `is_copy` of a project, `linked` are the project's files that it has links to."""
        self.surveys = SurveyCache(excluded, is_saved=not is_copy)
        self._session_id = session_id
        self._workspace = workspace
        self._witness = witness
        self._notices = notices
        self._excluded = excluded
        self._hold_changes = hold_changes
        self._is_copy = is_copy
        self._linked = linked
        self._too_large: tuple[Path, ...] = ()
        self._in_foreground: list[WriteTracker] = []
        self._logs: list[WriteLog] = []  # of the running commands

    @asynccontextmanager
    async def around(self, call: CommandCall, store: ShadowStore, limits: ToolLimits) -> AsyncIterator[None]:
        """A background command's findings wait in its record, since it can end while no turn is open."""
        before, surveyed_ns = await self._survey_before(store, limits)
        is_unwatched = False  # An MCP tool or a plugin, which has no command line, is left to the survey.
        if call.line:
            is_unwatched = not await self._workspace.watches_writes(call.line, call.confinement)
        beginning = asyncio.create_task(
            asyncio.to_thread(self._begin, call, store, limits, before, surveyed_ns, is_unwatched)
        )
        try:
            run = await uninterrupted(beginning)
        except asyncio.CancelledError:
            if beginning.exception() is None:
                beginning.result().write_log.close()
                beginning.result().record.remove()
            raise

        self._logs.append(run.write_log)
        heartbeat = asyncio.create_task(_beat(run.record, call))
        try:
            with (
                observing_writes(run.preserver),
                observing_writes(run.tracker),
                self._nesting(call, run.tracker),
            ):
                yield
        finally:
            heartbeat.cancel()
            self._logs.remove(run.write_log)
            await uninterrupted(self._end(call, run, store, limits))

    def note_save(self, path: str) -> None:
        """The editor says that the user has saved `path`."""
        for write_log in self._logs:
            write_log.add("saved", path)

    def findings_of(
        self, record: CommandRecord, start: CommandStart, store: ShadowStore, limits: ToolLimits
    ) -> CommandFindings:
        """For a record that nobody is running. This blocks."""
        findings = record.load_findings()
        if findings is not None:
            return findings
        before = record.load_survey()
        if before is None:
            return CommandFindings(gap=_RECORD_LOST)

        import psutil

        try:
            # The log is not synced, so a power cut can take its end.
            is_log_complete = psutil.boot_time() * 1e9 < start.began_ns
            writes = read_writes(record.log) if is_log_complete else LoggedWrites()
            last_beat_ns = record.last_heartbeat_ns()
        except OSError:
            return CommandFindings(gap=_RECORD_LOST)
        ended_ns = last_beat_ns + _OUTLIVES_HEARTBEAT_NS if is_log_complete else time.time_ns()
        safekeeping = self._safekeeping(record, store, limits)
        return self._conclude(safekeeping, start, before, writes, store, limits, ended_ns)

    async def _survey_before(self, store: ShadowStore, limits: ToolLimits) -> tuple[Survey, int]:
        """The survey and its time. It is empty if the workspace has too many files."""
        roots = self._workspace.folders.roots
        detail = "The first in a large project takes a while. Later ones read only what has changed."
        loop = asyncio.get_running_loop()
        slow = loop.call_later(_SLOW_S, self._notices.show_once, "Taking a checkpoint", detail)
        try:
            if roots != self._too_large:
                return await run_stoppable_in_thread(
                    lambda stop: self.surveys.take_before(store, roots, limits, stop)
                )
        except TooManyFilesError:
            self._too_large = roots
        finally:
            slow.cancel()

        return {}, time.time_ns()

    def _begin(
        self,
        call: CommandCall,
        store: ShadowStore,
        limits: ToolLimits,
        before: Survey,
        surveyed_ns: int,
        is_unwatched: bool,
    ) -> _Run:
        roots = tuple(map(str, self._workspace.folders.roots))
        unseen = (
            "its" if self._is_copy else call.unseen_author
        )  # The user does not work in a subagent's copy.
        named = tuple(map(str, call.named))
        start = CommandStart(call.call_id, roots, surveyed_ns, time.time_ns(), named, unseen, call.may_wait)

        with store.explain_errors():
            record = CommandRecord.create(store, self._session_id, start, before)
            write_log = WriteLog(record.log)
        safekeeping = self._safekeeping(record, store, limits, call.line)
        preserver = safekeeping.begin(before, call.confinement, in_advance=is_unwatched)
        max_bytes = limits.checkpoint_file_bytes
        tracker = WriteTracker(write_log, before, roots, self._excluded, max_bytes, preserver)
        linked = LinkedFiles(self._linked, max_bytes)
        return _Run(record, start, before, write_log, tracker, safekeeping, preserver, linked)

    def _safekeeping(
        self, record: CommandRecord, store: ShadowStore, limits: ToolLimits, line: str = ""
    ) -> CommandTrash:
        return CommandTrash(
            store, limits, self._workspace.folders, self._excluded, record.folder, self._is_copy, line
        )

    @contextmanager
    def _nesting(self, call: CommandCall, tracker: WriteTracker) -> Iterator[None]:
        """Running code can call a command, whose writes are then reported to both."""
        if call.stop is not None:
            yield
            return

        outer_trackers = list(self._in_foreground)
        for outer in outer_trackers:
            outer.nested_commands += 1
        self._in_foreground.append(tracker)
        try:
            yield
        finally:
            self._in_foreground.remove(tracker)
            for outer in outer_trackers:
                outer.nested_commands -= 1

    async def _sync_files(self, findings: CommandFindings) -> None:
        """Otherwise a power cut could empty a file, which undo would then take for the user's change."""
        changes = [*(change for _, change in findings.changes), *findings.unsure]
        try:
            if changes:
                await asyncio.to_thread(
                    durable_writes.sync_with_folders, [Path(change.path) for change in changes]
                )
        except OSError as error:
            detail = f"The disk reported an error: {error.strerror}. Check what the command changed."
            self._notices.show_once("Some changes may not be saved", detail)

    async def _end(self, call: CommandCall, run: _Run, store: ShadowStore, limits: ToolLimits) -> None:
        try:
            findings = await asyncio.to_thread(self._finish, run, store, limits)
            if findings is None:  # The record waits, as after a kill, until the workspace is back.
                return
            await self._sync_files(findings)
            if call.stop is not None:
                with suppress(OSError):  # They will be worked out again, as after a kill.
                    await asyncio.to_thread(run.record.save_findings, findings)
                return

            if findings.gap:
                self._notices.show_gap(findings.gap)
            await self._witness.command_ended(call.call_id, findings)
            await asyncio.to_thread(run.record.remove)
        finally:
            run.record.unlock()

    def _finish(self, run: _Run, store: ShadowStore, limits: ToolLimits) -> CommandFindings | None:
        """None if the workspace has been renamed or deleted, so that every file would seem to be gone."""
        run.tracker.finish()
        run.preserver.finish()
        run.write_log.close()
        if not self._is_copy and not self._workspace.folders.cwd.is_dir():
            return None

        writes = LoggedWrites()
        if run.write_log.is_complete:
            with suppress(OSError):
                writes = read_writes(run.record.log)

        return self._conclude(
            run.safekeeping, run.start, run.before, writes, store, limits, linked=run.linked
        )

    def _conclude(
        self,
        safekeeping: CommandTrash,
        start: CommandStart,
        before: Survey,
        writes: LoggedWrites,
        store: ShadowStore,
        limits: ToolLimits,
        ended_ns: int | None = None,
        *,
        linked: LinkedFiles | None = None,
    ) -> CommandFindings:
        """Compare the workspace with `before`, and have the store keep what the changes need."""
        ran_ns = (ended_ns or time.time_ns()) - start.began_ns
        try:
            after = self._survey_after(store, start, limits, before)
            if not after and not writes.is_watched:
                return CommandFindings(gap=TOO_MANY_FILES)

            surveyed = survey.differences(before, after, start.surveyed_ns) if after else None
            differences = safekeeping.complete(surveyed, writes, start.surveyed_ns)
            accounted_for = store.edited_by_others("", start.surveyed_ns) if differences else set()
            kept = safekeeping.versions if writes.is_watched else {}
            ended_ns = ended_ns or time.time_ns()
            attribution = Attribution(start, writes, before, after, accounted_for, ended_ns, ran_ns, kept)
            findings = attribution.sort(differences)
            if linked is not None:
                findings.changes += [(start.began_ns, change) for change in linked.changes(store)]
            self._keep_contents(findings, writes, after, store)
        except CheckpointError as error:  # The command has run, and its result stands.
            log.warning("No checkpoint after a command: %r", error)
            return CommandFindings(gap=str(error).rstrip("."))
        return findings

    def _survey_after(
        self, store: ShadowStore, start: CommandStart, limits: ToolLimits, before: Survey
    ) -> Survey:
        """Empty if the workspace had too many files, or has now."""
        if before:
            with suppress(TooManyFilesError):
                return self.surveys.take_after(store, list(map(Path, start.roots)), limits, before)
        return {}

    def _keep_contents(
        self, findings: CommandFindings, writes: LoggedWrites, after: Survey, store: ShadowStore
    ) -> None:
        own = blobs_of(change for _, change in findings.changes)
        unsure = blobs_of(findings.unsure)

        only_in_log = (own | unsure) & writes.contents.keys()
        if only_in_log:
            for listing in after.values():
                only_in_log.difference_update(listing.blobs)
        store.put(writes.contents[blob] for blob in only_in_log)
        store.hold(self._session_id, own, is_edit=True)
        self._hold_changes(store, [*(change for _, change in findings.changes), *findings.unsure])


async def _beat(record: CommandRecord, call: CommandCall) -> None:
    """Show that the command still runs, and stop it if another process is undoing its turn."""
    while True:
        await asyncio.sleep(_HEARTBEAT_S)
        await asyncio.to_thread(record.touch_heartbeat)
        if call.stop is not None and await asyncio.to_thread(record.is_asked_to_stop):
            call.stop()
            return
