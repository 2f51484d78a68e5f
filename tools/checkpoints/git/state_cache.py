"""Looks at repositories again and again, and runs git only for one that may have changed."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.state import GitState, read_state, save_state, state_paths
from tools.checkpoints.store.shadow_store import ShadowStore, read_edition
from tools.checkpoints.survey.survey import Stamp, is_settled, read_stamps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RepositorySnapshot:
    repository: Repository
    state: GitState
    blob: str  # of `state`, in the store
    edition: bytes  # of the store
    paths: list[str]
    stamps: list[Stamp] | None  # of `paths`; None if one is so new that it could change and keep its stamp


class GitStateCache:
    def __init__(self, session_id: str) -> None:
        self.latest: dict[Path, RepositorySnapshot] = {}
        self._session_id = session_id

    def take_snapshot(self, top: Path, store: ShadowStore) -> RepositorySnapshot | None:
        """None if git cannot read a repository there."""
        edition = read_edition(store)
        last = self.latest.get(top)
        if last and last.edition != edition:
            last = None
        if last and last.stamps and read_stamps(last.paths) == last.stamps:
            return last

        started_ns = time.time_ns()
        try:
            repository = Repository.open(top)
            state, contents = read_state(repository)
            paths = state_paths(repository)
        except OSError as error:
            log.info("The repository in %s cannot be read: %s", top, error)
            return None
        stamps = read_stamps(paths)
        if stamps and not all(is_settled(stamp, started_ns) for stamp in stamps):
            stamps = None

        if last and last.state == state:
            blob = last.blob
        else:
            blob = save_state(store, self._session_id, state, contents)
        self.latest[top] = RepositorySnapshot(repository, state, blob, edition, paths, stamps)
        return self.latest[top]
