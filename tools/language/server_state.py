"""Handles the messages that a language server sends on its own, and keeps what they say."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tools.language.handshake import workspace_folders
from tools.language.known_servers import LanguageServerSpec
from tools.language.messages import DiagnosticReport, LspDiagnostic, parse_answer, path_from_uri
from tools.workspace.folders import Folders


class LanguageServerState:
    """What one server has said: its capabilities, its published diagnostics, and whether it is busy."""

    spec: LanguageServerSpec  # It is set before the server's first message.

    def __init__(self, folders: Folders) -> None:
        self.capabilities: dict[str, Any] = {}
        self.published: dict[Path, list[LspDiagnostic]] = {}
        self.awaiting_diagnostics: set[Path] = set()  # Nothing is published yet for their latest text.
        self.work_in_progress: set[object] = set()  # The tokens of work that has begun and not ended.
        self.last_change_at = 0.0  # When the server was last sent a document's text.
        self.last_activity_at = 0.0
        self._folders = folders
        self._versions: dict[Path, int] = {}  # The latest version of each open document.
        self._reports_have_versions = False
        self._activity = asyncio.Event()

    def supports(self, capability: str) -> bool:
        """Whether the server has the capability. An empty table of options counts as having it."""
        return self.capabilities.get(capability) not in (None, False)

    def expect_diagnostics(self, path: Path, version: int) -> None:
        """Note that the server is being sent this version of a document."""
        self._versions[path] = version
        self.last_change_at = time.monotonic()
        self.awaiting_diagnostics.add(path)

    def forget_document(self, path: Path) -> None:
        del self._versions[path]
        self.published.pop(path, None)
        self.awaiting_diagnostics.discard(path)

    def note_activity(self) -> None:
        """Wake whoever is in `wait_for_activity`."""
        self.last_activity_at = time.monotonic()
        self._activity.set()

    async def wait_for_activity(self, timeout_s: float) -> None:
        self._activity.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._activity.wait()

    def handle_message(self, method: str, parameters: Any) -> Any:
        """Handle a notification or a request of the server's, and return the answer if it is a request."""
        match method, parameters:
            case "workspace/configuration", {"items": items}:
                return [self._options_section(item.get("section") or "") for item in items]
            case "workspace/workspaceFolders", _:
                return workspace_folders(self._folders)
            case "workspace/applyEdit", _:
                return {"applied": False, "failureReason": "Talaria takes no edits that it did not ask for."}
        if self._update_from(method, parameters):
            self.note_activity()
        return None

    def _update_from(self, method: str, parameters: Any) -> bool:
        """Record what a message says about the server. Return False if it is of a kind that is ignored."""
        match method, parameters:
            case "textDocument/publishDiagnostics", _:
                self._record_diagnostics(parse_answer(DiagnosticReport, parameters)[0])
            case "client/registerCapability", {"registrations": registrations}:
                if any(entry.get("method") == "textDocument/diagnostic" for entry in registrations):
                    self.capabilities["diagnosticProvider"] = True
            case "$/progress", {"token": token, "value": {"kind": "begin" | "end" as kind}}:
                self._set_busy(token, is_busy=kind == "begin")
            case "experimental/serverStatus", {"quiescent": is_idle}:
                self._set_busy(method, is_busy=not is_idle)
            case _:
                return False
        return True

    def _set_busy(self, token: object, *, is_busy: bool) -> None:
        if is_busy:
            self.work_in_progress.add(token)
        else:
            self.work_in_progress.discard(token)

    def _record_diagnostics(self, report: DiagnosticReport) -> None:
        """Keep a report if it is about the latest version of an open document."""
        if report.version:
            self._reports_have_versions = True

        path = path_from_uri(report.uri)
        if path and path not in self._versions:
            path = self._folders.to_user_spelling(path)
        if path is None or path not in self._versions:
            return
        # From a server that gives versions, a report without one is about a file that was closed.
        if self._reports_have_versions and report.version != self._versions[path]:
            return

        self.published[path] = report.diagnostics
        self.awaiting_diagnostics.discard(path)

    def _options_section(self, section: str) -> Any:
        """Look up a dotted name, such as "python.analysis", in the server's options.

        A server that asks for its own name gets all the options, unless they have a key of that name.
        """
        value: Any = self.spec.options
        if section == self.spec.name and section not in value:
            return value
        for key in filter(None, section.split(".")):
            value = value.get(key) if isinstance(value, dict) else None
        return value
