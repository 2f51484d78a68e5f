"""One session's checkpoints: what each edit is about to replace, and what each command turned out to."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tools.base.cancellation import run_stoppable_in_thread, uninterrupted
from tools.base.errors import CheckpointError
from tools.base.git_blob import blob_id
from tools.base.limits import ToolLimits
from tools.checkpoints.changes import PathChange, PathVersion, blobs_of, read_version, same_content
from tools.checkpoints.commands.command_call import CommandCall
from tools.checkpoints.commands.command_checkpoints import CommandCheckpoints
from tools.checkpoints.file_moves import Relocation, missing_parent_folders, why_not_undoable
from tools.checkpoints.reporter import IN_BACKGROUND, CheckpointNotices, CheckpointReporter
from tools.checkpoints.restore.large_files import with_blob_id
from tools.checkpoints.retention import cleanup, pins
from tools.checkpoints.store.shadow_store import ShadowStore, store_for
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.checkpoints.survey.private_paths import PrivatePaths
from tools.workspace.interface import Workspace

Stop = Callable[[], bool]


class Checkpoints:
    """An effect must not run if entering one of these raises CheckpointError."""

    def __init__(
        self,
        stores: Path,
        session_id: str,
        workspace: Workspace,
        limits: ToolLimits,
        witness: CheckpointReporter,
        *,
        turn: Callable[[], int],
        excluded: Sequence[Path] = (),
        off: str = "",
        project: Path | None = None,
        linked: Sequence[Path] = (),
    ) -> None:
        """`off` says why none are to be taken. `project` is the folder that the workspace is a copy of,
        and `linked` the files there that the copy has links to. `turn` gives a number for the present turn.
        """
        self.limits = limits
        self.session_id = session_id
        self._stores = stores
        self._workspace = workspace
        self._witness = witness
        self._private = PrivatePaths(workspace, excluded)
        self._off = off
        self._turn = turn
        self._project = project
        self._store: ShadowStore | None = None
        self._next_weighing = 0
        self._notices = CheckpointNotices(witness)
        self.commands = CommandCheckpoints(
            session_id,
            workspace,
            witness,
            self._notices,
            excluded=self._private,
            hold_changes=self.hold_changes,
            is_copy=project is not None,
            linked=linked,
        )

    async def unavailable_reason(self) -> str:
        """Why nothing can be kept, if that is so."""
        return self._off

    async def find_irreversible_paths(self, paths: Sequence[Path]) -> dict[Path, str]:
        """For each path whose present contents undo could not bring back, the reason."""

        def check() -> dict[Path, str]:
            store = self._find_store()
            areas = AreaClassifier(self._workspace.folders, self._private.never_copied)
            reasons = {path: why_not_undoable(store, path, areas, self.limits) for path in paths}
            return {path: reason for path, reason in reasons.items() if reason}

        return await asyncio.to_thread(check) if paths and not self._off else {}

    def hold_changes(self, store: ShadowStore, changes: Sequence[PathChange]) -> None:
        """Keep what it takes to undo and redo the present turn's `changes`. This blocks."""
        pins.hold_changes(
            store, self.session_id, self._turn(), changes, AreaClassifier(self._workspace.folders)
        )

    @asynccontextmanager
    async def use_store(self) -> AsyncIterator[ShadowStore]:
        """The store, from which nothing is removed meanwhile."""
        store = self._store = self._store or await asyncio.to_thread(self._find_store)
        with ExitStack() as leaving:
            await run_stoppable_in_thread(lambda stop: store.begin_use(self.session_id, leaving, stop))
            yield store

    async def trim_store(self) -> None:
        """Bring the store back within its limit, if it may have outgrown it."""
        store, most_bytes = self._store, self.limits.checkpoint_project_bytes

        def work(store: ShadowStore) -> None:
            is_due = store.bytes_put > self._next_weighing
            if is_due:
                self._next_weighing = store.bytes_put + most_bytes // 20
            if cleanup.is_trim_pending(store) or (is_due and cleanup.is_over_limit(store, most_bytes)):
                cleanup.trim_store(store, most_bytes)
            if store.trash.has_grown:
                cleanup.trim_trash(store, self.limits.trash_bytes)

        try:
            if store:
                await asyncio.to_thread(work, store)
        except CheckpointError as error:
            self._notices.show_once("Old checkpoints could not be removed", str(error))

    @asynccontextmanager
    async def around_write(
        self, call_id: str, path: Path, old: bytes | None, new: bytes
    ) -> AsyncIterator[None]:
        """Around a write. `old` is the file as the user has it, which may not be what is on disk."""

        def plan(store: ShadowStore, stop: Stop) -> list[PathChange]:
            contents = [data for data in (old, new) if data is not None]
            max_bytes = self.limits.checkpoint_file_bytes
            store.put(data for data in contents if len(data) <= max_bytes)
            with store.explain_errors():
                store.trash.put(data for data in contents if len(data) > max_bytes)

            found = read_version(str(path), 0)[0]
            mode = found.mode if found else None
            before = None if old is None else PathVersion("file", blob_id(old), mode)
            return [
                *missing_parent_folders(path),
                PathChange(str(path), before, PathVersion("file", blob_id(new), mode)),
            ]

        async with self._intending(call_id, plan):
            yield

    async def record_rewrite(self, call_id: str, path: Path, old: bytes, new: bytes) -> None:
        """A write came out otherwise than intended, as when the editor formats it."""
        try:
            async with self.around_write(call_id, path, old, new):
                pass
        except CheckpointError as error:
            await self._report_gap(call_id, str(error).rstrip("."))

    @asynccontextmanager
    async def around_move(self, call_id: str, source: Path, target: Path | None) -> AsyncIterator[None]:
        """Around a move, or with no `target` a deletion."""

        relocation = Relocation(source, target, self._workspace.folders, self.limits, self._private)
        try:
            async with self._intending(call_id, relocation.plan):
                yield
        finally:
            await uninterrupted(asyncio.to_thread(relocation.finish))

    async def record_background_start(self, call_id: str) -> None:
        """For a command that runs on in the background, until its changes are collected."""
        await self._witness.changed(call_id, (), IN_BACKGROUND)

    @asynccontextmanager
    async def around_command(self, call: CommandCall) -> AsyncIterator[None]:
        if gap := await self.unavailable_reason():
            await self._report_gap(call.call_id, gap)
            yield
            return
        async with self.use_store() as store, self.commands.around(call, store, self.limits):
            yield
        await self.trim_store()

    @asynccontextmanager
    async def _intending(
        self, call_id: str, plan: Callable[[ShadowStore, Stop], list[PathChange]]
    ) -> AsyncIterator[None]:
        """The changes are stored before they are made, so that no crash can come between."""
        changes = []
        if not (gap := await self.unavailable_reason()):
            async with self.use_store() as store:
                changes = await run_stoppable_in_thread(lambda stop: plan(store, stop))
                await asyncio.to_thread(self.hold_changes, store, changes)
                await asyncio.to_thread(store.hold, self.session_id, blobs_of(changes), is_edit=True)
        await (self._report_gap(call_id, gap) if gap else self._witness.changed(call_id, changes))
        try:
            yield
        except Exception:
            if unmade := await asyncio.to_thread(self._unmade, changes):
                await self._witness.changed(call_id, unmade)
            raise
        await self.trim_store()

    def _unmade(self, changes: list[PathChange]) -> list[PathChange]:
        store, unmade = self._find_store(), []
        for change in changes:
            found = read_version(change.path, self.limits.checkpoint_file_bytes)[0]
            if not same_content(with_blob_id(found, change.path, store), change.after):
                unmade.append(change.reversed())
        return unmade

    def _find_store(self) -> ShadowStore:
        project = self._project or self._workspace.folders.cwd
        return self._store or store_for(self._stores, self.session_id, project)

    async def _report_gap(self, call_id: str, gap: str) -> None:
        if gap != self._off:
            self._notices.show_gap(gap)
        await self._witness.changed(call_id, (), gap)
