"""What Talaria tells a server of itself, and what it does with the server's own messages."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tools.language.known_servers import Recipe
from tools.language.messages import Diagnostic, Report, parse, path_of
from tools.workspace.folders import Folders

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "workspace": {
        "applyEdit": False,
        "configuration": True,
        "workspaceFolders": True,
        "symbol": {},
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
    "textDocument": {
        "publishDiagnostics": {"versionSupport": True, "relatedInformation": True},
        "diagnostic": {"dynamicRegistration": True},  # pyright offers it in no other way
        "hover": {"contentFormat": ["plaintext", "markdown"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        **{name: {} for name in ("synchronization", "definition", "references", "rename")},
    },
    "experimental": {"serverStatusNotification": True},
}


def greeting(folders: Folders, recipe: Recipe) -> dict[str, Any]:
    return {
        "processId": None,  # a server exits if it cannot see that process, as in the sandbox
        "clientInfo": {"name": "Talaria"},
        "rootUri": folders.cwd.as_uri(),
        "workspaceFolders": _listed(folders),
        "initializationOptions": recipe.options,
        "capabilities": _CAPABILITIES,
    }


class Inbox:
    recipe: Recipe

    def __init__(self, folders: Folders) -> None:
        self.abilities: dict[str, Any] = {}
        self.published: dict[Path, list[Diagnostic]] = {}
        self.awaited: set[Path] = set()  # nothing is published yet for their latest text
        self.busy_with: set[object] = set()
        self.changed_at = self.stirred_at = 0.0
        self._folders = folders
        self._versions: dict[Path, int] = {}
        self._names_versions = False
        self._news = asyncio.Event()

    def expect(self, path: Path, version: int) -> None:
        self._versions[path], self.changed_at = version, time.monotonic()
        self.awaited.add(path)

    def forget(self, path: Path) -> None:
        del self._versions[path]
        self.published.pop(path, None)
        self.awaited.discard(path)

    def wake(self) -> None:
        self.stirred_at = time.monotonic()
        self._news.set()

    async def next_message(self, timeout_s: float) -> None:
        self._news.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._news.wait()

    def __call__(self, method: str, parameters: Any) -> Any:
        """Returns the answer, should it be a request."""
        match method, parameters:
            case "workspace/configuration", {"items": items}:
                return [self._section(item.get("section") or "") for item in items]
            case "workspace/workspaceFolders", _:
                return _listed(self._folders)
            case "workspace/applyEdit", _:
                return {"applied": False, "failureReason": "Talaria takes no edits that it did not ask for."}
            case "textDocument/publishDiagnostics", _:
                self._publish(parse(Report, parameters)[0])
            case "client/registerCapability", {"registrations": registrations}:
                if any(each.get("method") == "textDocument/diagnostic" for each in registrations):
                    self.abilities["diagnosticProvider"] = True
            case "$/progress", {"token": token, "value": {"kind": "begin" | "end" as kind}}:
                (self.busy_with.add if kind == "begin" else self.busy_with.discard)(token)
            case "experimental/serverStatus", {"quiescent": is_idle}:
                (self.busy_with.discard if is_idle else self.busy_with.add)(method)
            case _:
                return None
        self.wake()
        return None

    def _publish(self, report: Report) -> None:
        if (path := path_of(report.uri)) and path not in self._versions:
            path = self._folders.to_user_spelling(path)
        # From a server that names versions, a report with none is about a file that was closed.
        self._names_versions |= bool(report.version)
        if (
            path
            and path in self._versions
            and (report.version == self._versions[path] or not self._names_versions)
        ):
            self.published[path] = report.diagnostics
            self.awaited.discard(path)

    def _section(self, name: str) -> Any:
        value: Any = self.recipe.options
        if name == self.recipe.name and name not in value:
            return value
        for key in filter(None, name.split(".")):
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _listed(folders: Folders) -> list[dict[str, str]]:
    return [{"uri": root.as_uri(), "name": root.name} for root in folders.roots]
