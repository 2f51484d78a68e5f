"""Caches the state of each repository, and runs git again only for one that may have changed."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from tools.checkpoints.git.repository import Repository
from tools.checkpoints.git.state import GitState, read_state, save_state, state_paths
from tools.checkpoints.store.shadow_store import ShadowStore, read_edition
from tools.checkpoints.survey.stamps import Stamp, is_settled, read_stamps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RepositorySnapshot:
    repository: Repository
    state: GitState
    blob: str  # The id under which the store has `state`.
    edition: bytes  # The store's edition, without which `blob` may be gone.
    paths: list[str]  # While their stamps stay the same, so does the state.
    stamps: list[Stamp] | None  # None if a path is so new that it could change and keep its stamp.


class GitStateCache:
    def __init__(self, session_id: str) -> None:
        self.latest: dict[Path, RepositorySnapshot] = {}
        self._session_id = session_id

    def take_snapshot(self, top: Path, store: ShadowStore) -> RepositorySnapshot | None:
        """Return the state of the repository at `top`, saved in `store`, or None if git cannot read it."""
        edition = read_edition(store)
        previous = self.latest.get(top)
        if previous and previous.edition != edition:
            previous = None
        if previous and previous.stamps and read_stamps(previous.paths) == previous.stamps:
            return previous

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

        if previous and previous.state == state:
            blob = previous.blob
        else:
            blob = save_state(store, self._session_id, state, contents)
        self.latest[top] = RepositorySnapshot(repository, state, blob, edition, paths, stamps)
        return self.latest[top]
