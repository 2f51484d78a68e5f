"""Has servers look at a session's edits in the background, and collects what they find."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tools.documents.documents import Documents
from tools.language.messages import ServerError
from tools.language.new_diagnostics import Problem, Texts, Verdict, introduced, judge
from tools.language.pool import Pool, current_texts
from tools.language.server import Server

log = logging.getLogger(__name__)

_MOST_RECENT = 12


@dataclass
class _Check:
    before: Texts  # every file as it was before the first edit that has not been reported on
    after: Texts = field(init=False)  # as they were judged
    task: asyncio.Task[list[Problem]] = field(init=False)


class Review:
    def __init__(self, documents: Callable[[], Documents]) -> None:
        self._documents = documents
        self._recent: list[Path] = []  # the latest last; an edit elsewhere may break them
        self._checks: dict[Server, _Check] = {}
        self._verdicts: dict[Server, Verdict] = {}  # on the files just before an edit
        self.old_names: dict[str, str] = {}  # by the new; an error that only follows a rename is old

    def saw(self, paths: Sequence[Path]) -> None:
        self._recent = [*(path for path in self._recent if path not in paths), *paths][-_MOST_RECENT:]

    def in_view(self) -> list[Path]:
        documents = self._documents()
        return [
            path
            for path in dict.fromkeys((*self._recent, *documents.unsaved_files()))
            if documents.may_read_unasked(path)
        ]

    async def look_before(self, pool: Pool, before: Texts, timeout_s: float) -> None:
        """As far as the servers manage in time. One that fails here fails again in the check."""

        async def look(server: Server) -> None:
            async with server.using():
                pool.catch_up(server)
                texts = await current_texts(filter(server.handles, self.in_view()), self._documents())
                self._verdicts[server] = await judge(server, {**texts, **before})

        self._verdicts.clear()
        looks = [look(server) for server in _servers(pool, before) if server not in self._checks]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*looks, return_exceptions=True), timeout_s)

    def begin(self, pool: Pool, before: Texts) -> list[asyncio.Task[list[Problem]]]:
        """Returns the checks that are worth waiting for. One that is already late takes this edit in."""
        begun = []
        for server in _servers(pool, before):
            check = self._checks.setdefault(server, _Check({}))
            is_running = bool(check.before) and not check.task.done()
            check.before = {**{p: text for p, text in before.items() if server.handles(p)}, **check.before}
            if not is_running:
                check.task = asyncio.create_task(self._run(pool, server, check))
                begun.append(check.task)
        return begun

    async def renew(self, pool: Pool) -> None:
        """Check again where the files have changed since errors were found, as by an undo."""
        for check in [check for check in self._checks.values() if check.task.done() and check.task.result()]:
            if await current_texts(check.after, self._documents()) != check.after:
                self.begin(pool, check.before)

    def collect(self, among: Iterable[object] | None = None) -> list[Problem]:
        """What the finished checks found, once."""
        done = [s for s, c in self._checks.items() if c.task.done() and (among is None or c.task in among)]
        found = [problem for server in done for problem in self._checks.pop(server).task.result()]
        if not self._checks:
            self.old_names.clear()
        return found

    async def close(self) -> Texts:
        """Returns the earlier texts of the edits that were never reported on."""
        checks, self._checks = list(self._checks.values()), {}
        for check in checks:
            check.task.cancel()
        await asyncio.gather(*(check.task for check in checks), return_exceptions=True)
        return {path: text for check in checks for path, text in check.before.items()}

    async def _run(self, pool: Pool, server: Server, check: _Check) -> list[Problem]:
        try:
            while True:
                async with server.using():
                    pool.catch_up(server)
                    before = check.before
                    paths = filter(server.handles, (*self.in_view(), *before))
                    check.after = await current_texts(paths, self._documents())
                    earlier = self._verdicts.pop(server, None)
                    found = await introduced(server, before, check.after, earlier, self.old_names)
                if before is check.before:  # or else a later edit may have mended them
                    return found
        except ServerError as error:
            server.fail(str(error))
        except Exception as error:
            log.exception("The language server %s failed", server.recipe.name)
            server.fail(f"Its answer could not be used ({type(error).__name__}: {error}).")
        return []


def _servers(pool: Pool, paths: Iterable[Path]) -> list[Server]:
    return list(dict.fromkeys(s for path in paths for s in pool.servers_for(path) if not s.fault))
