"""Gets the errors in a server's open documents, whether the server publishes them or must be asked."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tools.language.messages import DeclinedRequestError, DiagnosticReport, LspDiagnostic, parse_answer
from tools.language.server import LanguageServer

_MAX_PUBLISH_WAIT_S = 10  # Some servers publish nothing if the diagnostics have not changed.
_QUIET_S = 0.1  # Some publish in several parts, so a server must be silent this long to count as done.
_MAX_QUIET_WAITS = 20
_ERROR_SEVERITY = 1
_TSSERVER_COMMAND = "typescript.tsserverRequest"
# Ruff's severities differ between versions, so its errors are told by their codes.
# These are the rules that find code which cannot run.
_RUFF_ERROR_CODES = re.compile(r"E9|F50|F52|F63|F7|F82|.*syntax|undefined-|None")


@dataclass(frozen=True)
class CodeProblem:
    """An error that a language server found in a file."""

    path: Path
    line: int  # It is counted from 1.
    message: str
    origin: str  # The server's name and its code for the error, such as "ruff F821".
    source_line: str


async def problems_in_open_documents(server: LanguageServer) -> dict[Path, list[CodeProblem]]:
    """Return the errors of each open document. One that the server declines to check is left out."""
    await wait_for_analysis(server)
    problems = {}
    for path, text in server.open_documents.items():
        with suppress(DeclinedRequestError):
            problems[path] = await _problems_in(server, path, text)
    return problems


async def wait_for_analysis(server: LanguageServer) -> None:
    """Wait until the server has taken in the documents that it was sent."""
    if not can_pull_diagnostics(server):
        await _wait_until_published(server)
    await server.wait_until_idle()


def can_pull_diagnostics(server: LanguageServer) -> bool:
    """Whether the server can be asked for diagnostics, as opposed to publishing them when it likes."""
    return server.state.supports("diagnosticProvider") or _has_tsserver(server)


async def _problems_in(server: LanguageServer, path: Path, text: str) -> list[CodeProblem]:
    if _has_tsserver(server):
        diagnostics = await _pull_from_tsserver(server, path)
    elif can_pull_diagnostics(server):
        diagnostics = await _pull(server, path)
    else:
        diagnostics = server.state.published.get(path, [])

    lines = server.line_index(text)
    return [
        CodeProblem(
            path=path,
            line=diagnostic.range.start.line + 1,
            message=" ".join(diagnostic.message.split()),
            origin=f"{server.spec.name} {diagnostic.code or ''}".strip(),
            source_line=lines[diagnostic.range.start.line].strip(),
        )
        for diagnostic in diagnostics
        if _is_error(diagnostic)
    ]


def _is_error(diagnostic: LspDiagnostic) -> bool:
    if (diagnostic.source or "").lower() == "ruff":
        return bool(_RUFF_ERROR_CODES.match(str(diagnostic.code)))
    return diagnostic.severity in (None, _ERROR_SEVERITY)


def _has_tsserver(server: LanguageServer) -> bool:
    command_options = server.state.capabilities.get("executeCommandProvider") or {}
    return _TSSERVER_COMMAND in command_options.get("commands", ())


async def _wait_until_published(server: LanguageServer) -> None:
    state = server.state

    def has_diagnostics() -> bool:
        # A server may register for pulled diagnostics while we wait, and then it publishes none.
        return not state.awaiting_diagnostics or can_pull_diagnostics(server)

    deadline = state.last_change_at + min(_MAX_PUBLISH_WAIT_S, server.spec.timeout_s)
    if not await server.wait_until(has_diagnostics, deadline):
        await server.ping()
        state.awaiting_diagnostics.clear()
    await server.wait_until_idle()

    for _ in range(_MAX_QUIET_WAITS):
        remaining_s = state.last_activity_at + _QUIET_S - time.monotonic()
        if remaining_s <= 0:
            break
        await asyncio.sleep(remaining_s)


async def _pull(server: LanguageServer, path: Path) -> list[LspDiagnostic]:
    answer = await server.request("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}})
    reports = parse_answer(DiagnosticReport, answer)
    return [diagnostic for report in reports for diagnostic in report.diagnostics]


async def _pull_from_tsserver(server: LanguageServer, path: Path) -> list[LspDiagnostic]:
    """Ask the TypeScript compiler behind typescript-language-server for a file's errors.

    That server publishes in parts and gives no versions, so there is no telling when it has finished.
    """
    errors = []
    for request in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        command = {"command": _TSSERVER_COMMAND, "arguments": [request, {"file": path.as_uri()}]}
        answer = await server.request("workspace/executeCommand", command) or {}
        for item in answer.get("body") or ():
            if item["category"] == "error":
                start = {"line": item["start"]["line"] - 1, "character": 0}
                line_start = {"start": start, "end": start}
                errors.append({"range": line_start, "message": item["text"], "code": item["code"]})
    return parse_answer(LspDiagnostic, errors)
