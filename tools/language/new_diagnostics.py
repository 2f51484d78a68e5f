"""The errors that a change brought in: those of the text after it, less those of the text before."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.base.file_watcher import WatchedChanges
from tools.language.messages import DeclinedRequestError, Diagnostic, Report, parse
from tools.language.server import Server

Texts = Mapping[Path, str | None]  # None: there is no such file

_SILENCE_S = 10  # some servers publish nothing where nothing has changed
_QUIET_S, _MOST_QUIET_WAITS = 0.1, 20  # and some publish in several parts
_HEADERS = (".h", ".hh", ".hpp")
_TSSERVER = "typescript.tsserverRequest"
# Ruff's severities say little: they differ between versions. These rules find code that cannot run.
_RUFF_FAULTS = re.compile(r"E9|F50|F52|F63|F7|F82|.*syntax|undefined-|None")


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int
    message: str
    origin: str  # the server and its code
    source_line: str


@dataclass(frozen=True)
class Verdict:
    texts: Texts
    problems: Mapping[Path, list[Problem]]


async def judge(server: Server, texts: Texts) -> Verdict:
    """The caller must be using `server`."""
    server.show(texts)
    return Verdict(texts, await _problems(server))


async def introduced(
    server: Server, before: Texts, after: Texts, earlier: Verdict | None, old_names: Mapping[str, str]
) -> list[Problem]:
    """`after` also has the files that did not change. The caller must be using `server`.

    `earlier` was given while the disk was as before, which counts since servers look for imports there.
    """
    texts = {**after, **before}
    if earlier is None or any(earlier.texts.get(path) != text for path, text in texts.items()):
        earlier = await judge(server, texts)
    old, changes = earlier.problems, WatchedChanges()
    for path, text in before.items():
        changes[path] = "deleted" if after[path] is None else "created" if text is None else "changed"
    if not _can_pull(server) and any(after[p] is None or p.suffix.lower() in _HEADERS for p in before):
        server.show({})  # only of a file that is opened or changed is it sure to publish
    server.show(after)
    server.tell_of(changes)
    new = await _problems(server)
    comparable = [path for path in new if path in old or changes.get(path) == "created"]
    return _without(
        [problem for path in comparable for problem in new[path]],
        [problem for problems in old.values() for problem in problems],
        moved=[path for path, kind in changes.items() if kind != "changed"],
        old_names=old_names,
    )


def _without(
    new: list[Problem], old: list[Problem], moved: Collection[Path], old_names: Mapping[str, str]
) -> list[Problem]:
    """An error is the same one if it says the same. Of several alike, its line's text tells which it is."""

    def gist(problem: Problem) -> tuple[object, ...]:
        message = re.sub(r"\blines? \d+|:\d+:\d+", "", problem.message)
        message = re.sub(r"[\w$]+", lambda word: old_names.get(word[0], word[0]), message)
        return None if problem.path in moved else problem.path, problem.origin, message

    def unmatched(some: list[Problem], others: list[Problem], key: Callable[[Problem], Any]) -> list[Problem]:
        counts, left = Counter(map(key, others)), []
        for problem in some:
            counts[key(problem)] -= 1
            left += [problem] * (counts[key(problem)] < 0)
        return left

    for key in (lambda problem: (gist(problem), problem.source_line), gist):
        new, old = unmatched(new, old, key), unmatched(old, new, key)
    return new


async def until_settled(server: Server) -> None:
    """Until it has taken in the documents that it was shown."""
    if not _can_pull(server):
        await _until_published(server)
    await server.until_idle()


async def _problems(server: Server) -> dict[Path, list[Problem]]:
    """Of each open document that the server will speak of."""
    await until_settled(server)
    found = {}
    for path, text in server.texts.items():
        with suppress(DeclinedRequestError):
            is_pulled, lines = _can_pull(server), server.lines(text)
            diagnostics = await _pull(server, path) if is_pulled else server.inbox.published.get(path, [])
            found[path] = [
                Problem(
                    path,
                    each.range.start.line + 1,
                    " ".join(each.message.split()),
                    f"{server.recipe.name} {each.code or ''}".strip(),
                    lines[each.range.start.line].strip(),
                )
                for each in diagnostics
                if _is_error(each)
            ]
    return found


def _is_error(diagnostic: Diagnostic) -> bool:
    if (diagnostic.source or "").lower() == "ruff":
        return bool(_RUFF_FAULTS.match(str(diagnostic.code)))
    return diagnostic.severity in (None, 1)


def _has_tsserver(server: Server) -> bool:
    return _TSSERVER in (server.inbox.abilities.get("executeCommandProvider") or {}).get("commands", ())


def _can_pull(server: Server) -> bool:
    return server.inbox.abilities.get("diagnosticProvider") not in (None, False) or _has_tsserver(server)


async def _until_published(server: Server) -> None:
    inbox = server.inbox
    deadline = inbox.changed_at + min(_SILENCE_S, server.recipe.timeout_s)
    if not await server.until(lambda: not inbox.awaited or _can_pull(server), deadline):
        await server.ping()
        inbox.awaited.clear()
    await server.until_idle()
    for _ in range(_MOST_QUIET_WAITS):
        if (left_s := inbox.stirred_at + _QUIET_S - time.monotonic()) > 0:
            await asyncio.sleep(left_s)


async def _pull(server: Server, path: Path) -> list[Diagnostic]:
    if not _has_tsserver(server):
        answer = await server.ask("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}})
        return [diagnostic for report in parse(Report, answer) for diagnostic in report.diagnostics]
    # typescript-language-server publishes in parts and names no version, so its end cannot be told.
    found = []
    for request in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        command = {"command": _TSSERVER, "arguments": [request, {"file": path.as_uri()}]}
        for each in (await server.ask("workspace/executeCommand", command) or {}).get("body") or ():
            start = {"line": each["start"]["line"] - 1, "character": 0}
            entry = {"range": {"start": start, "end": start}, "message": each["text"], "code": each["code"]}
            found += [entry] * (each["category"] == "error")
    return parse(Diagnostic, found)
