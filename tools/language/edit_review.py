"""Has language servers check a session's edits in the background, and collects the errors that they find."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tools.documents.documents import Documents
from tools.language.diagnostics import CodeProblem
from tools.language.file_texts import FileTexts, current_texts
from tools.language.messages import LanguageServerError
from tools.language.new_diagnostics import ProblemBaseline, introduced_problems, take_baseline
from tools.language.pool import LanguageServerPool
from tools.language.server import LanguageServer

log = logging.getLogger(__name__)

CheckTask = asyncio.Task[list[CodeProblem]]

_MAX_RECENT_PATHS = 12


@dataclass
class _EditCheck:
    """One server's check of the edits that have not been reported on yet."""

    before: FileTexts  # Each file as it was before the first of those edits.
    after: FileTexts = field(init=False)  # The files as the server checked them.
    task: CheckTask = field(init=False)


class EditReview:
    def __init__(self, get_documents: Callable[[], Documents]) -> None:
        # The earlier name of each renamed symbol. An old error that now has the new name is still old.
        self.old_names: dict[str, str] = {}
        self._get_documents = get_documents
        self._recent_paths: list[Path] = []  # The latest comes last.
        self._checks: dict[LanguageServer, _EditCheck] = {}
        self._baselines: dict[LanguageServer, ProblemBaseline] = {}

    def note_recent_paths(self, paths: Sequence[Path]) -> None:
        """Remember files that the agent has just read or written, since an edit elsewhere may break them."""
        others = [path for path in self._recent_paths if path not in paths]
        self._recent_paths = [*others, *paths][-_MAX_RECENT_PATHS:]

    def active_paths(self) -> list[Path]:
        """Return the recently used and the unsaved files, as far as the agent may read them."""
        documents = self._get_documents()
        paths = dict.fromkeys((*self._recent_paths, *documents.unsaved_files()))
        return [path for path in paths if documents.may_read_unasked(path)]

    async def take_baselines(self, pool: LanguageServerPool, before: FileTexts, timeout_s: float) -> None:
        """Record the errors of files that are about to be edited, as far as the servers manage in time.

        Failures are ignored here, since a server that fails will fail again in the check.
        """

        async def take_one(server: LanguageServer) -> None:
            async with server.locked():
                pool.send_pending_changes(server)
                paths = filter(server.handles, self.active_paths())
                texts = await current_texts(paths, self._get_documents())
                self._baselines[server] = await take_baseline(server, {**texts, **before})

        self._baselines.clear()
        jobs = [take_one(server) for server in _usable_servers(pool, before) if server not in self._checks]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*jobs, return_exceptions=True), timeout_s)

    def start_checks(self, pool: LanguageServerPool, before: FileTexts) -> list[CheckTask]:
        """Check the files that were edited from the texts in `before`, and return the new tasks.

        A check that is still running takes this edit in. It is late already, so it is not worth waiting for.
        """
        started = []
        for server in _usable_servers(pool, before):
            check = self._checks.setdefault(server, _EditCheck({}))
            is_running = bool(check.before) and not check.task.done()
            handled = {path: text for path, text in before.items() if server.handles(path)}
            check.before = {**handled, **check.before}
            if not is_running:
                check.task = asyncio.create_task(self._run_check(pool, server, check))
                started.append(check.task)
        return started

    async def restart_stale_checks(self, pool: LanguageServerPool) -> None:
        """Check again where the files have changed since errors were found, as they do in an undo."""
        with_errors = [check for check in self._checks.values() if check.task.done() and check.task.result()]
        for check in with_errors:
            if await current_texts(check.after, self._get_documents()) != check.after:
                self.start_checks(pool, check.before)

    def collect_problems(self, only: Collection[CheckTask] | None = None) -> list[CodeProblem]:
        """Return the errors of the finished checks, or of those among `only`, and forget those checks."""
        problems = []
        for server, check in list(self._checks.items()):
            if check.task.done() and (only is None or check.task in only):
                del self._checks[server]
                problems += check.task.result()
        if not self._checks:
            self.old_names.clear()
        return problems

    async def cancel_checks(self) -> FileTexts:
        """Drop all checks, and return the earlier texts of the edits that were never reported on."""
        checks = list(self._checks.values())
        self._checks = {}
        for check in checks:
            check.task.cancel()
        await asyncio.gather(*(check.task for check in checks), return_exceptions=True)
        return {path: text for check in checks for path, text in check.before.items()}

    async def _run_check(
        self, pool: LanguageServerPool, server: LanguageServer, check: _EditCheck
    ) -> list[CodeProblem]:
        """Return the errors that the edits introduced. A server that fails is stopped, and finds none."""
        try:
            while True:
                async with server.locked():
                    pool.send_pending_changes(server)
                    before = check.before
                    paths = filter(server.handles, (*self.active_paths(), *before))
                    check.after = await current_texts(paths, self._get_documents())
                    baseline = self._baselines.pop(server, None)
                    found = await introduced_problems(server, before, check.after, baseline, self.old_names)
                # An edit that came meanwhile has replaced `check.before`, and may have mended the errors.
                if before is check.before:
                    return found
        except LanguageServerError as error:
            server.fail(str(error))
        except Exception as error:
            log.exception("The language server %s failed", server.spec.name)
            server.fail(f"Its answer could not be used ({type(error).__name__}: {error}).")
        return []


def _usable_servers(pool: LanguageServerPool, paths: Iterable[Path]) -> list[LanguageServer]:
    """Return the servers that handle any of the paths and have not stopped, each once."""
    servers = dict.fromkeys(server for path in paths for server in pool.servers_for(path))
    return [server for server in servers if not server.stop_reason]
