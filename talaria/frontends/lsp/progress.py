"""Shows a session's events in the editor, mostly as `$/progress` notifications."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from lsprotocol import types

from agent.subagents.flatten import SubagentEventFlattener
from agent.transcript import events
from agent.transcript.visible_text import visible
from talaria.frontends.lsp.client import EditorRequestError, LspClient

log = logging.getLogger(__name__)

_MESSAGE_TYPES = {"warning": types.MessageType.Warning, "error": types.MessageType.Error}
_MAX_ACTIVITY_CHARS = 80
_MAX_LOGGED_RESULT_CHARS = 500


def one_line(text: str, max_chars: int) -> str:
    """`text` as one line of at most `max_chars`, with control characters made visible."""
    beginning = text[: max_chars * 10]  # This bounds the work, yet leaves room for whitespace to collapse.
    line = " ".join(visible(beginning).split())
    return line if len(line) <= max_chars else f"{line[: max_chars - 1]}…"


class ProgressReporter:
    """The listener of an action's session. It reports the activity, and notes which files change."""

    def __init__(self, client: LspClient, token: str, on_options_changed: Callable[[], None]) -> None:
        self._on_options_changed = on_options_changed
        self._client = client
        self._token = token
        self._is_shown = False
        self._last_activity = ""
        self._flattener = SubagentEventFlattener(with_words=False)
        self.changed_files: dict[Path, None] = {}  # This is a set that keeps its order.

    @asynccontextmanager
    async def shown(self, title: str) -> AsyncIterator[None]:
        """Show a progress indicator during the block, or else a message that the action has started."""
        self._is_shown = await self._create_indicator()
        if not self._is_shown:
            self._client.show_message(f"Started: {title}")
        self._send_progress(types.WorkDoneProgressBegin(f"Talaria: {title}", cancellable=True))
        try:
            yield
        finally:
            self._send_progress(types.WorkDoneProgressEnd())
            self._is_shown = False

    async def caught_up(self) -> None:
        """Return at once. Only a change of activity is sent, so there is never a backlog."""

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelThought():
                self._report_activity("Thinking")
            case events.ModelText():
                self._report_activity("Answering")
            case events.CallShown(_, card):
                self._report_activity(card.title)
                self._client.log_message(card.title)
            case events.CallEnded(result, changed):
                self.changed_files |= dict.fromkeys(map(Path, changed))
                if result.status != "done":
                    text = one_line(result.text, _MAX_LOGGED_RESULT_CHARS)
                    self._client.log_message(f"{result.status.title()}: {text}")
            case events.Notice():
                self._show_notice(event)
            case events.OptionsChanged():
                self._on_options_changed()
            case events.SubagentStarted() | events.FromSubagent() | events.SubagentEnded():
                for flat_event in self._flattener.flatten(event):
                    self.show(flat_event)

    def _show_notice(self, notice: events.Notice) -> None:
        """Show a warning or an error as a message. Any other notice goes to the editor's log."""
        self._report_activity(notice.title)
        text = f"{notice.title}. {notice.detail}".strip()
        if notice.severity in _MESSAGE_TYPES:
            self._client.show_message(text, _MESSAGE_TYPES[notice.severity])
        else:
            self._client.log_message(text)

    async def _create_indicator(self) -> bool:
        """Ask the editor for a progress indicator, and return whether it made one."""
        if not self._client.supports("window.work_done_progress"):
            return False
        params = types.WorkDoneProgressCreateParams(self._token)
        try:
            await self._client.request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
        except EditorRequestError as error:
            log.info("The editor shows no progress: %s", error)
            return False
        return True

    def _report_activity(self, activity: str) -> None:
        if activity != self._last_activity:
            self._last_activity = activity
            message = one_line(activity, _MAX_ACTIVITY_CHARS)
            self._send_progress(types.WorkDoneProgressReport(cancellable=True, message=message))

    def _send_progress(self, value: object) -> None:
        if self._is_shown:
            self._client.notify(types.PROGRESS, types.ProgressParams(self._token, value))
