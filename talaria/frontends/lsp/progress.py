"""A session's events as `$/progress`."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from lsprotocol import types

from agent.subagents.flatten import SubagentEventFlattener
from agent.transcript import events
from agent.transcript.visible_text import visible
from talaria.frontends.lsp.client import Client, NoAnswerError

log = logging.getLogger(__name__)

_KINDS = {"warning": types.MessageType.Warning, "error": types.MessageType.Error}


def one_line(text: str, most_chars: int) -> str:
    line = " ".join(visible(text[: most_chars * 10]).split())
    return line if len(line) <= most_chars else f"{line[: most_chars - 1]}…"


class Progress:
    def __init__(self, client: Client, token: str, options_changed: Callable[[], None]) -> None:
        self._options_changed = options_changed
        self._client = client
        self._token = token
        self._is_shown = False
        self._latest = ""
        self._flattener = SubagentEventFlattener(with_words=False)
        self.changed: dict[Path, None] = {}  # files, in order

    @asynccontextmanager
    async def shown(self, title: str) -> AsyncIterator[None]:
        self._is_shown = await self._create()
        if not self._is_shown:
            self._client.tell(f"Started: {title}")
        self._send(types.WorkDoneProgressBegin(f"Talaria: {title}", cancellable=True))
        try:
            yield
        finally:
            self._send(types.WorkDoneProgressEnd())
            self._is_shown = False

    async def caught_up(self) -> None:
        """Only a change of activity is sent, so there is never a backlog."""

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelThought():
                self._report("Thinking")
            case events.ModelText():
                self._report("Answering")
            case events.CallShown(_, card):
                self._report(card.title)
                self._client.record(card.title)
            case events.CallEnded(result, changed):
                self.changed |= dict.fromkeys(map(Path, changed))
                if result.status != "done":
                    self._client.record(f"{result.status.title()}: {one_line(result.text, 500)}")
            case events.Notice(severity, title, detail):
                self._report(title)
                if severity in _KINDS:
                    self._client.tell(f"{title}. {detail}".strip(), _KINDS[severity])
                else:
                    self._client.record(f"{title}. {detail}".strip())
            case events.OptionsChanged():
                self._options_changed()
            case events.SubagentStarted() | events.FromSubagent() | events.SubagentEnded():
                for flat in self._flattener.flatten(event):
                    self.show(flat)

    async def _create(self) -> bool:
        if not self._client.can("window.work_done_progress"):
            return False
        params = types.WorkDoneProgressCreateParams(self._token)
        try:
            await self._client.request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
        except NoAnswerError as error:
            log.info("The editor shows no progress: %s", error)
            return False
        return True

    def _report(self, activity: str) -> None:
        if activity != self._latest:
            self._latest = activity
            self._send(types.WorkDoneProgressReport(cancellable=True, message=one_line(activity, 80)))

    def _send(self, value: object) -> None:
        if self._is_shown:
            self._client.notify(types.PROGRESS, types.ProgressParams(self._token, value))
