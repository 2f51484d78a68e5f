"""Records which branch each change was made on, and what each command did to the repositories."""

import asyncio
import logging
import os
import shlex
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent.base.markdown import code
from agent.transcript.changes.entries import to_stored_changes
from agent.transcript.journal import Journal
from sessions.ledger.entries import Announced, Changed, Delegated, GitChanged, Result
from sessions.ledger.values import GitChange, escape_path, unescape_path
from tools.base.cancellation import uninterrupted
from tools.base.errors import CheckpointError
from tools.checkpoints.changes import PathChange, blobs_of
from tools.checkpoints.git.authorship import GitWrites
from tools.checkpoints.git.command_line import may_change_repository
from tools.checkpoints.git.repository import Repository, find_working_tree
from tools.checkpoints.git.state import changed_refs, read_commit, read_head
from tools.checkpoints.git.state_cache import GitStateCache, RepositorySnapshot
from tools.checkpoints.git.uncovered import UncoveredFiles
from tools.checkpoints.git.worktrees import linked_worktrees
from tools.checkpoints.session_checkpoints import Checkpoints
from tools.checkpoints.store.shadow_store import ShadowStore
from tools.checkpoints.survey.folder_kinds import AreaClassifier
from tools.policy.effects import Effect, Execute, Write
from tools.workspace.interface import Workspace
from tools.workspace.write_observers import observing_writes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Watched:
    """One repository, as it was before a command."""

    before: RepositorySnapshot
    uncovered: UncoveredFiles
    worktrees: dict[Path, Path]


class GitRecorder:
    def __init__(self, journal: Journal, workspace: Workspace, checkpoints: Checkpoints) -> None:
        self._journal = journal
        self._workspace = workspace
        self._checkpoints = checkpoints
        self._sightings = GitStateCache(checkpoints.session_id)
        self._background: dict[str, GitWrites] = {}  # by call

    @asynccontextmanager
    async def around(
        self, call_id: str, effects: Sequence[Effect], command: Execute | None
    ) -> AsyncIterator[None]:
        """Around a call. `command` is the one among its effects that may change something."""
        written = [effect.path for effect in effects if isinstance(effect, Write)]
        if not (command or written) or await self._checkpoints.unavailable_reason():
            yield
        elif command:
            async with self._around_command(call_id, command):
                yield
        else:
            await self._note_heads(call_id, written)
            yield

    async def record_background_changes(self) -> None:
        """Record what background commands have done to the repositories since the last look."""
        if not self._background or not self._sightings.latest:
            return
        async with self._checkpoints.use_store() as store:
            for top, before in list(self._sightings.latest.items()):
                after = await asyncio.to_thread(self._sightings.take_snapshot, top, store)
                if after and after.blob != before.blob:
                    await self._credit_background(before, after)

    async def record_after_crash(self) -> None:
        """If the open turn died in a command, whatever has changed since may be that command's work."""
        history = self._journal.history
        call_ids = [entry.call_id for entry in history.in_turn(Announced) if entry.card.command]
        call_ids += [entry.call_id for entry in history.in_turn(Delegated)]
        ended = {entry.call_id for entry in history.in_turn(Result)}
        unfinished = [call_id for call_id in call_ids if call_id not in ended]
        known = self._recorded_states()
        if (
            not unfinished
            or not known
            or history.head <= history.imported
            or await self._checkpoints.unavailable_reason()
        ):
            return

        with suppress(CheckpointError):  # undo will find the store broken too, and say so
            async with self._checkpoints.use_store() as store:
                for folder, blob in known.items():
                    now = await asyncio.to_thread(
                        self._sightings.take_snapshot, Path(unescape_path(folder)), store
                    )
                    if now and now.blob != blob:
                        change = GitChange(folder=folder, before=blob, after=now.blob, is_certain=False)
                        await self._journal.record(
                            GitChanged(call_id=unfinished[-1], changes=(change,)), live=False
                        )

    async def _note_heads(self, call_id: str, written: list[Path]) -> None:
        """Once in a turn for each repository, so that undo notices if the user switches branch afterwards."""
        noted = {
            change.folder for entry in self._journal.history.in_turn(GitChanged) for change in entry.changes
        }

        def read_heads() -> list[GitChange]:
            heads = []
            for top in _tops_of(written):
                if escape_path(str(top)) in noted:
                    continue
                with suppress(OSError):  # git cannot read it, so the user cannot switch branch in it
                    repository = Repository.open(top)
                    heads.append(position_record(top, read_head(repository), read_commit(repository)))
            return heads

        if heads := await asyncio.to_thread(read_heads):
            self._journal.store_with_next(GitChanged(call_id=call_id, changes=tuple(heads)))

    @asynccontextmanager
    async def _around_command(self, call_id: str, command: Execute) -> AsyncIterator[None]:
        tops = await asyncio.to_thread(self._find_tops)
        if not tops:
            yield
            return

        await self.record_background_changes()
        async with self._checkpoints.use_store() as store:
            watched = await asyncio.to_thread(self._look_before, tops, command, store)
            self._note_states(call_id, [each.before for each in watched])
            writes = GitWrites(command.command, [each.before.repository for each in watched])
            try:
                with observing_writes(writes):
                    yield
            finally:
                if command.in_background:
                    self._background[call_id] = writes
                else:
                    await uninterrupted(self._record_changes(call_id, watched, writes, store))

    def _real_roots(self) -> dict[Path, Path]:
        """The workspace's folders, by their real paths."""
        return {Path(os.path.realpath(root)): root for root in self._workspace.folders.roots}

    def _find_tops(self) -> list[Path]:
        """The repositories that hold the workspace, and those nested in it."""
        survey = self._checkpoints.commands.surveys.latest
        nested = [folder for folder, listing in survey.items() if f"{folder}{os.sep}.git" in listing.paths]
        return _tops_of([*self._workspace.folders.roots, *map(Path, nested)])

    def _look_before(self, tops: list[Path], command: Execute, store: ShadowStore) -> list[_Watched]:
        is_covered = self._coverage()
        watched = []
        for top in tops:
            if sighting := self._sightings.take_snapshot(top, store):
                max_bytes = self._checkpoints.limits.checkpoint_file_bytes
                uncovered = UncoveredFiles(sighting.repository, is_covered, max_bytes)
                if may_change_repository(command.command):
                    with suppress(OSError):  # then the command's own git fails too
                        uncovered.keep_uncommitted(store)
                watched.append(_Watched(sighting, uncovered, linked_worktrees(sighting.repository)))
        return watched

    def _coverage(self) -> Callable[[Path], bool]:
        """Tells whether the checkpoint around a command looks at a real path."""
        survey = self._checkpoints.commands.surveys.latest
        roots = self._real_roots()

        def is_covered(path: Path) -> bool:
            real_root = next((root for root in roots if path.is_relative_to(root)), None)
            if real_root is None:
                return False
            given = roots[real_root] / path.relative_to(real_root)
            listings = ((folder, survey.get(str(folder.parent))) for folder in given.parents)
            return not any(listing and str(folder) in listing.ignored for folder, listing in listings)

        return is_covered

    def _note_states(self, call_id: str, sightings: list[RepositorySnapshot]) -> None:
        """They are stored with the call's intent, so that they are known after a crash."""
        known = self._recorded_states()
        seen = [
            position_record(each.repository.top, each.state.head, each.state.commit, each.blob)
            for each in sightings
            if known.get(_folder_of(each)) != each.blob
        ]
        if seen:
            self._journal.store_with_next(GitChanged(call_id=call_id, changes=tuple(seen)))

    def _recorded_states(self) -> dict[str, str]:
        """The latest state of each repository that the open turn has recorded."""
        changes = (change for entry in self._journal.history.in_turn(GitChanged) for change in entry.changes)
        return {change.folder: change.after or change.before for change in changes if change.before}

    async def _record_changes(
        self, call_id: str, watched: list[_Watched], writes: GitWrites, store: ShadowStore
    ) -> None:
        def compare() -> tuple[list[GitChange], list[PathChange], list[PathChange]]:
            changes, files, unsure = list[GitChange](), list[PathChange](), list[PathChange]()
            for each in watched:
                before = each.before
                after = self._sightings.take_snapshot(before.repository.top, store)
                if after is None:
                    continue

                change = _change_between(before, after, writes)
                if change:
                    changes.append(change)
                elif changed_refs(before.state, after.state) or before.state.stash != after.state.stash:
                    changes.append(_as_the_user_left_it(after))

                if change and not change.is_certain:
                    unsure += self._unseen_changes(each, after, writes, store)
                elif change or after.blob == before.blob:
                    unseen = self._unseen_changes(each, after, writes, store)
                    files += [file for file in unseen if self._may_be_commands(file, writes)]
            store.hold(self._checkpoints.session_id, blobs_of([*files, *unsure]))
            return changes, files, unsure

        try:
            changes, files, unsure = await asyncio.to_thread(compare)
        except (CheckpointError, OSError) as error:  # the command has run, and its result stands
            log.warning("What a command did to git is not known: %r", error)
            gap = f"what it did to git is not known: {str(error).rstrip('.')}"
            await self._journal.record(Changed(call_id=call_id, changes=(), gap=gap))
            return
        if changes:
            await self._journal.record(GitChanged(call_id=call_id, changes=tuple(changes)))
        if files or unsure:
            changed = Changed(
                call_id=call_id, changes=to_stored_changes(files), unsure=to_stored_changes(unsure)
            )
            await self._journal.record(changed)
        if gap := await asyncio.to_thread(_describe_new_worktrees, watched, writes):
            await self._journal.record(Changed(call_id=call_id, changes=(), gap=gap))

    def _may_be_commands(self, change: PathChange, writes: GitWrites) -> bool:
        folders = self._workspace.folders
        is_inside = folders.root_of(folders.to_user_spelling(Path(change.path))) is not None
        return (is_inside and writes.is_watched) or writes.may_have_written(change.path)

    def _unseen_changes(
        self, watched: _Watched, after: RepositorySnapshot, writes: GitWrites, store: ShadowStore
    ) -> list[PathChange]:
        """Without those in ignored folders, if the watch has seen who wrote them."""
        changes = watched.uncovered.changes(store, watched.before.state, after.state)
        if not writes.is_watched:
            return changes

        folders = self._workspace.folders
        areas = AreaClassifier(folders)

        def is_seen(change: PathChange) -> bool:
            path = folders.to_user_spelling(Path(change.path))
            return folders.root_of(path) is not None and areas.classify_path(str(path)).is_undoable

        return [change for change in changes if not is_seen(change)]

    async def _credit_background(self, before: RepositorySnapshot, after: RepositorySnapshot) -> None:
        for call_id, writes in list(self._background.items()):
            change = await asyncio.to_thread(_change_between, before, after, writes)
            if not writes.is_watched:
                self._background.pop(call_id, None)  # or it would be blamed for all that the user does later
                is_suspect = may_change_repository(writes.command)
                change = change.model_copy(update={"is_certain": False}) if change and is_suspect else None
            writes.forget(before.repository)
            if change:
                await self._journal.record(GitChanged(call_id=call_id, changes=(change,)))
                return


def position_record(top: Path, head: str, commit: str | None, state: str = "") -> GitChange:
    """A record of where a repository stood. `state` is the blob of the rest, if that is kept."""
    return GitChange(folder=escape_path(str(top)), head=escape_path(head), commit=commit or "", before=state)


def _change_between(
    before: RepositorySnapshot, after: RepositorySnapshot, writes: GitWrites
) -> GitChange | None:
    """None if nothing changed, or if it was the user's doing."""
    author = writes.author_of(before.repository, before.state, after.state)
    if author in ("nobody", "user"):
        return None
    return GitChange(
        folder=_folder_of(before), before=before.blob, after=after.blob, is_certain=author == "command"
    )


def _as_the_user_left_it(sighting: RepositorySnapshot) -> GitChange:
    """It tells undo that the user has worked in the repository during this call."""
    found = position_record(
        sighting.repository.top, sighting.state.head, sighting.state.commit, sighting.blob
    )
    return found.model_copy(update={"is_certain": False})


def _describe_new_worktrees(watched: list[_Watched], writes: GitWrites) -> str:
    """Empty if the command added none."""
    added = {
        top
        for each in watched
        for folder, top in linked_worktrees(each.before.repository).items()
        if folder not in each.worktrees and writes.added_worktree(folder)
    }
    removals = ", ".join(
        code(f"git worktree remove {shlex.quote(escape_path(str(top)))}") for top in sorted(added)
    )
    return f"it added a worktree, which stays with its branch until you run {removals}" if added else ""


def _folder_of(sighting: RepositorySnapshot) -> str:
    return escape_path(str(sighting.repository.top))


def _tops_of(paths: Iterable[Path]) -> list[Path]:
    return sorted({top for path in paths if (top := find_working_tree(path))})
