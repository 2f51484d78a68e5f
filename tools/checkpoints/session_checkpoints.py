"""One session's checkpoints: what each edit is about to replace, and what each command turned out to."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tools.base.cancellation import run_stoppable_in_thread, uninterrupted
from tools.base.errors import CheckpointError
from tools.base.git_blob import blob_id
from tools.base.limits import ToolLimits
from tools.checkpoints.changes import Change, Version, blobs_of, same_content
from tools.checkpoints.commands.command_call import CommandCall
from tools.checkpoints.commands.command_checkpoints import CommandCheckpoints
from tools.checkpoints.file_moves import Relocation, new_folders, why_not_undoable
from tools.checkpoints.reporter import IN_BACKGROUND, Notices, Witness
from tools.checkpoints.restore.large_files import identified
from tools.checkpoints.restore.restore import look
from tools.checkpoints.store import pins, retention
from tools.checkpoints.store.shadow_store import Store, store_for
from tools.checkpoints.survey.folder_kinds import Areas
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
        witness: Witness,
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
        self._store: Store | None = None
        self._next_weighing = 0
        self._notices = Notices(witness)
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

    async def obstacle(self) -> str:
        """Why nothing can be kept, if that is so."""
        return self._off

    async def obstacles_to_changing(self, paths: Sequence[Path]) -> dict[Path, str]:
        """For each path whose present contents undo could not bring back, the reason."""

        def check() -> dict[Path, str]:
            store = self._find_store()
            areas = Areas(self._workspace.folders, self._private.never_copied)
            reasons = {path: why_not_undoable(store, path, areas, self.limits) for path in paths}
            return {path: reason for path, reason in reasons.items() if reason}

        return await asyncio.to_thread(check) if paths and not self._off else {}

    def hold_changes(self, store: Store, changes: Sequence[Change]) -> None:
        """Keep what it takes to undo and redo the present turn's `changes`. This blocks."""
        pins.hold_changes(store, self.session_id, self._turn(), changes, Areas(self._workspace.folders))

    @asynccontextmanager
    async def using(self) -> AsyncIterator[Store]:
        """The store, from which nothing is removed meanwhile."""
        store = self._store = self._store or await asyncio.to_thread(self._find_store)
        with ExitStack() as leaving:
            await run_stoppable_in_thread(lambda stop: store.enter(self.session_id, leaving, stop))
            yield store

    async def tidy(self) -> None:
        """Bring the store back within its limit, if it may have outgrown it."""
        store, most_bytes = self._store, self.limits.checkpoint_project_bytes

        def work(store: Store) -> None:
            is_due = store.bytes_put > self._next_weighing
            if is_due:
                self._next_weighing = store.bytes_put + most_bytes // 20
            if retention.is_owed(store) or (is_due and retention.is_over(store, most_bytes)):
                retention.tidy(store, most_bytes)
            if store.trash.has_grown:
                retention.tidy_trash(store, self.limits.trash_bytes)

        try:
            if store:
                await asyncio.to_thread(work, store)
        except CheckpointError as error:
            self._notices.tell("Old checkpoints could not be removed", str(error))

    @asynccontextmanager
    async def replacing(self, call_id: str, path: Path, old: bytes | None, new: bytes) -> AsyncIterator[None]:
        """Around a write. `old` is the file as the user has it, which may not be what is on disk."""

        def plan(store: Store, stop: Stop) -> list[Change]:
            contents = [data for data in (old, new) if data is not None]
            max_bytes = self.limits.checkpoint_file_bytes
            store.put(data for data in contents if len(data) <= max_bytes)
            with store.explained():
                store.trash.put(data for data in contents if len(data) > max_bytes)

            found = look(str(path), 0)[0]
            mode = found.mode if found else None
            before = None if old is None else Version("file", blob_id(old), mode)
            return [*new_folders(path), Change(str(path), before, Version("file", blob_id(new), mode))]

        async with self._intending(call_id, plan):
            yield

    async def replaced(self, call_id: str, path: Path, old: bytes, new: bytes) -> None:
        """A write came out otherwise than intended, as when the editor formats it."""
        try:
            async with self.replacing(call_id, path, old, new):
                pass
        except CheckpointError as error:
            await self._report_gap(call_id, str(error).rstrip("."))

    @asynccontextmanager
    async def moving(self, call_id: str, source: Path, target: Path | None) -> AsyncIterator[None]:
        """Around a move, or with no `target` a deletion."""

        relocation = Relocation(source, target, self._workspace.folders, self.limits, self._private)
        try:
            async with self._intending(call_id, relocation.plan):
                yield
        finally:
            await uninterrupted(asyncio.to_thread(relocation.finish))

    async def not_around(self, call_id: str) -> None:
        """For a command that runs on in the background, until its changes are collected."""
        await self._witness.changed(call_id, (), IN_BACKGROUND)

    @asynccontextmanager
    async def around_command(self, call: CommandCall) -> AsyncIterator[None]:
        if gap := await self.obstacle():
            await self._report_gap(call.call_id, gap)
            yield
            return
        async with self.using() as store, self.commands.around(call, store, self.limits):
            yield
        await self.tidy()

    @asynccontextmanager
    async def _intending(
        self, call_id: str, plan: Callable[[Store, Stop], list[Change]]
    ) -> AsyncIterator[None]:
        """The changes are stored before they are made, so that no crash can come between."""
        changes = []
        if not (gap := await self.obstacle()):
            async with self.using() as store:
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
        await self.tidy()

    def _unmade(self, changes: list[Change]) -> list[Change]:
        store, unmade = self._find_store(), []
        for change in changes:
            found = look(change.path, self.limits.checkpoint_file_bytes)[0]
            if not same_content(identified(found, change.path, store), change.after):
                unmade.append(change.reversed())
        return unmade

    def _find_store(self) -> Store:
        project = self._project or self._workspace.folders.cwd
        return self._store or store_for(self._stores, self.session_id, project)

    async def _report_gap(self, call_id: str, gap: str) -> None:
        if gap != self._off:
            self._notices.tell_of_gap(gap)
        await self._witness.changed(call_id, (), gap)
