"""What happens in the browser beside the page itself: console, errors, requests, dialogs and downloads."""

import asyncio
from collections import deque
from contextlib import suppress

from playwright.async_api import BrowserContext, ConsoleMessage, Dialog, Error, Page, Request, Response

from tools.web.untrusted_text import one_line

_MOST_LINES, _MOST_NOTES = 200, 20
_TICK_S, _QUIET_TICKS, _MOST_TICKS = 0.05, 4, 40


class PageLog:
    def __init__(self) -> None:
        self.accepts_dialogs = self.expects_tab = False
        self._lines = deque[str](maxlen=_MOST_LINES)
        self._count = self._faults = 0  # since the console was last read
        self._notes: dict[str, None] = {}
        self._loading: set[Request] = set()

    def watch(self, context: BrowserContext) -> None:
        context.on("console", self._on_console)
        context.on("weberror", lambda web: self._add(f"uncaught: {web.error.stack or web.error.message}"))
        context.on("request", lambda request: self._loading.add(request))
        context.on("requestfinished", lambda request: self._loading.discard(request))
        context.on("requestfailed", self._on_failure)
        context.on("response", self._on_response)
        context.on("dialog", self._on_dialog)
        context.on("page", self._on_page)

    def note(self, text: str) -> None:
        """For the result of the current action, or else of the next."""
        if len(self._notes) < _MOST_NOTES:
            self._notes[one_line(text, 2_000)] = None

    def take_notes(self) -> list[str]:
        notes, self._notes = list(self._notes), {}
        return notes + [f"Unread errors in the console: {self._faults}."] * bool(self._faults)

    def take_console(self) -> str:
        dropped = self._count - len(self._lines)
        lines = [f"[{dropped:,} earlier lines were dropped]"] * bool(dropped) + list(self._lines)
        self._lines.clear()
        self._count = self._faults = 0
        return "\n".join(lines) or "The console has nothing new."

    async def settle(self, most_s: float) -> None:
        """Wait a little for the requests that an action set off, and up to `most_s` for a new page."""
        quiet = 0
        for tick in range(int(most_s / _TICK_S)):
            await asyncio.sleep(_TICK_S)
            is_leaving = self.expects_tab or any(each.is_navigation_request() for each in self._loading)
            quiet = 0 if is_leaving or self._loading else quiet + 1
            if quiet == _QUIET_TICKS or (tick > _MOST_TICKS and not is_leaving):
                break
        if self._loading or self.expects_tab:
            self.note("The page is still loading something. A later snapshot may show more.")
        self._loading.clear()  # such as a stream of events, which never ends
        self.expects_tab = False

    def _add(self, line: str, *, is_fault: bool = True) -> None:
        self._lines.append(one_line(line, 600))
        self._count += 1
        self._faults += is_fault

    def _on_console(self, message: ConsoleMessage) -> None:
        if not message.text.startswith("Failed to load resource"):  # the request's own line says more
            self._add(f"{message.type}: {message.text}", is_fault=message.type in ("error", "assert"))

    def _on_failure(self, request: Request) -> None:
        self._loading.discard(request)
        if request.failure != "net::ERR_ABORTED":
            self._add(f"request failed: {request.failure} {request.method} {request.url}")

    def _on_response(self, response: Response) -> None:
        if response.status >= 400:
            self._add(f"request failed: HTTP {response.status} {response.request.method} {response.url}")

    def _on_page(self, page: Page) -> None:
        self.expects_tab = False
        page.on("download", lambda download: self.note(f"A download was refused: {download.url[:300]!r}"))
        page.on("filechooser", lambda _: self.note("The page asked for a file. None can be given."))

    async def _on_dialog(self, dialog: Dialog) -> None:
        accepts = self.accepts_dialogs or dialog.type in ("alert", "beforeunload")
        fate = "accepted" if accepts else "dismissed (accept_dialog would accept it)"
        self.note(f"A dialog ({dialog.type}) was {fate}. Its text, which is data: {dialog.message[:300]!r}")
        with suppress(Error):  # its page has closed
            await (dialog.accept(dialog.default_value) if accepts else dialog.dismiss())
