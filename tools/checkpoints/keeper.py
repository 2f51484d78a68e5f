"""One session's checkpoints: what each edit is about to replace, and what each command turned out to."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from tools.cancellation import in_thread
from tools.checkpoints import retention, survey
from tools.checkpoints.changes import Change, Version, blob_id, blobs_of, same_content
from tools.checkpoints.commands import CommandCheckpoints
from tools.checkpoints.restore import look
from tools.checkpoints.store import Store, has_git, store_for
from tools.checkpoints.survey import Surveyor, TooManyFilesError
from tools.checkpoints.witness import TOO_MANY_FILES, Notices, Witness
from tools.errors import CheckpointError
from tools.limits import ToolLimits
from tools.workspace import Workspace

Stop = Callable[[], bool]

_NO_GIT = "git is not installed"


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
        excluded: Sequence[Path] = (),
        off: str = "",
        project: Path | None = None,
        linked: Sequence[Path] = (),
    ) -> None:
        """`off` says why none are to be taken. `project` is the folder that the workspace is a copy of,
        and `linked` the files there that the copy has links to.
        """
        self.limits = limits
        self.session_id = session_id
        self._stores = stores
        self._workspace = workspace
        self._witness = witness
        self._excluded = frozenset(map(os.path.realpath, excluded))
        self._off = off
        self._project = project
        self._store: Store | None = None
        self._next_weighing = 0
        self._notices = Notices(witness)
        self.commands = CommandCheckpoints(
            session_id,
            workspace,
            witness,
            self._notices,
            excluded=self._excluded,
            is_copy=project is not None,
            linked=linked,
        )

    async def obstacle(self) -> str:
        """Why nothing can be kept, if that is so."""
        if self._off:
            return self._off
        return "" if self._store is not None or await asyncio.to_thread(has_git) else _NO_GIT

    @asynccontextmanager
    async def using(self) -> AsyncIterator[Store]:
        """The store, from which nothing is removed meanwhile."""
        store = self._store = self._store or await asyncio.to_thread(
            store_for, self._stores, self.session_id, self._project or self._workspace.folders.cwd
        )
        with ExitStack() as leaving:
            await in_thread(lambda stop: store.enter(self.session_id, leaving, stop))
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

        try:
            if store:
                await asyncio.to_thread(work, store)
        except CheckpointError as error:
            self._notices.tell("Old checkpoints could not be removed", str(error))

    @asynccontextmanager
    async def replacing(self, call_id: str, path: Path, old: bytes | None, new: bytes) -> AsyncIterator[None]:
        """Around a write. `old` is the file as the user has it, which may not be what is on disk."""

        def plan(store: Store, stop: Stop) -> list[Change]:
            most_bytes, found = self.limits.checkpoint_file_bytes, look(str(path), 0)[0]
            store.put(data for data in (old, new) if data is not None and len(data) <= most_bytes)
            before, after = (
                None
                if data is None
                else Version("file", blob_id(data) * (len(data) <= most_bytes), found.mode if found else None)
                for data in (old, new)
            )
            return [*_new_folders(path), Change(str(path), before, after)]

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

        def plan(store: Store, stop: Stop) -> list[Change]:
            version, data = look(str(source), self.limits.checkpoint_file_bytes)
            store.put([] if data is None else [data])
            gone = [Change(str(source), version, None)]
            if version and version.kind == "folder":
                within = Surveyor(store, self.limits, self._excluded, {}, stop).take([source])
                gone += survey.differences(within, {}, 0)
            if target is None:
                return gone
            come = [Change(str(target / Path(c.path).relative_to(source)), None, c.before) for c in gone]
            return [*gone, *_new_folders(target), *come]

        async with self._intending(call_id, plan):
            yield

    async def not_around(self, call_id: str) -> None:
        """For a command that runs on in the background."""
        await self._witness.changed(call_id, (), "it ran in the background")

    @asynccontextmanager
    async def around_command(self, call_id: str) -> AsyncIterator[None]:
        if gap := await self.obstacle():
            await self._report_gap(call_id, gap)
            yield
            return
        async with self.using() as store, self.commands.around(call_id, store, self.limits):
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
                try:
                    changes = await in_thread(lambda stop: plan(store, stop))
                except TooManyFilesError:
                    gap = TOO_MANY_FILES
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
        most_bytes = self.limits.checkpoint_file_bytes
        return [c.reversed() for c in changes if not same_content(look(c.path, most_bytes)[0], c.after)]

    async def _report_gap(self, call_id: str, gap: str) -> None:
        if gap != self._off:
            self._notices.tell_of_gap(gap)
        await self._witness.changed(call_id, (), gap)


def _new_folders(path: Path) -> list[Change]:
    missing = [parent for parent in path.parents if not os.path.lexists(parent)]
    return [Change(str(parent), None, Version("folder")) for parent in reversed(missing)]
