"""The screen: what is on it, and what the keys do."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.theme import Theme

from agent.base.errors import EXPECTED
from talaria.frontends.chat import commands, lines, status
from talaria.frontends.chat.approval_panel import Asking
from talaria.frontends.chat.clickable_bar import Bar
from talaria.frontends.chat.client import Client
from talaria.frontends.chat.completion import links_in
from talaria.frontends.chat.composer import Composer
from talaria.frontends.chat.picker import Picker
from talaria.frontends.chat.transcript import Speech
from talaria.frontends.chat.transcript_view import Pane
from talaria.frontends.chat.voice import Talk

log = logging.getLogger(__name__)

HELD_S = 0.7  # a key that comes again sooner may be held down

_FRAME_S, _LONGEST_FRAME_S = 1 / 30, 0.25
_THEME = Theme(
    "talaria",
    primary=lines.ACCENT,
    warning=lines.WARNING,
    error=lines.BAD,
    foreground=lines.FOREGROUND,
    background=lines.BACKGROUND,
    surface=lines.SURFACE,
    variables={"muted": lines.MUTED},
)
_GREETING = """\
Say what you want done in this folder.

`@` attaches a file, `/` lists the commands, Ctrl+S opens an earlier session, and F1 shows the keys.\
"""


class ChatApp(App[None]):
    CSS_PATH = "chat.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit", priority=True)]

    def __init__(self, client: Client, talk: Talk) -> None:
        super().__init__()
        self.client, self.talk = client, talk
        self.fault: BaseException | None = None
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.composer = Composer(self._takes_key, self._send)
        self.asking = Asking(self.composer)
        self.pane = Pane(client.transcript, empty=Speech(_GREETING))
        self._top, self._plan, self._status = Bar(id="top"), Bar(id="plan"), Bar(id="status")
        self._room = self.size
        self._hint = ""  # until the next key
        self._is_list_due = False  # from the key that asks for a list until it closes
        self._talk_key_at = -math.inf
        self._keys: dict[str, Callable[[], object]] = {
            "escape": self.action_stop,
            "ctrl+c": self._interrupt,
            "ctrl+o": self.pane.toggle_all,
            "ctrl+s": partial(self.action_command, "sessions"),
            "shift+tab": partial(self.action_command, "mode"),
            "f1": self.action_keys,
            "pageup": lambda: self._scrolled.scroll_page_up(animate=False),
            "pagedown": lambda: self._scrolled.scroll_page_down(animate=False),
            "ctrl+end": self.pane.follow,
        }

    def compose(self) -> ComposeResult:
        yield from (self._top, self.pane, self._plan, self.asking)
        yield from (self.composer.offers, self.composer, self._status)

    def on_load(self) -> None:
        # Textual has just made tasks start eagerly, but a host on this loop counts on their order.
        asyncio.get_running_loop().set_task_factory(None)

    def on_ready(self) -> None:
        self.composer.focus()
        for task in (self._redraw, self.client.keep_linked, self.client.keep_fresh, self.talk.speak_replies):
            self._attempt(task)

    def on_resize(self, event: events.Resize) -> None:
        self._room = event.size  # which `size` takes up only later
        self.client.changed.set()

    def on_text_area_changed(self) -> None:
        self.call_after_refresh(self.asking.fit)

    def action_keys(self) -> None:
        self.client.transcript.add_aside(Speech(commands.KEYS))
        self.pane.follow()
        self.client.changed.set()

    def action_talk(self) -> None:
        self.talk.press(self.composer.dictate)

    def action_stop(self) -> None:
        if self.talk.state:
            self.talk.stop()
        elif self.client.is_linked:
            self._attempt(self.client.cancel)

    def action_command(self, name: str) -> None:
        if name == "quit":
            self.exit()
        elif name == "speak":
            self.talk.switch_speech()
        elif name == "new":
            self._attempt(partial(self.client.new, self.client.transcript.cwd))
        elif name == "sessions":
            self._choose(partial(commands.choose_session, self.client, self._pick))
        else:
            self._choose(partial(commands.choose_option, self.client, self._pick, name))

    @property
    def _scrolled(self) -> Pane:
        return self.asking.pane if self.asking.ask and self.asking.pane.max_scroll_y else self.pane

    def _takes_key(self, event: events.Key) -> bool:
        is_warned, self._hint = bool(self._hint), ""
        self.client.changed.set()
        if self.asking.takes_key(event):
            return True
        if (event.key == "ctrl+c" and is_warned) or (event.key == "ctrl+d" and not self.composer.text):
            self.exit()
        elif event.key == "ctrl+r":
            before, self._talk_key_at = self._talk_key_at, event.time
            if event.time - before >= HELD_S:
                self.action_talk()
        elif event.key in self._keys:
            self._keys[event.key]()
        else:
            return False
        return True

    def _interrupt(self) -> None:
        if selected := self.composer.selected_text or self.screen.get_selected_text():
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif self.composer.text:
            self.composer.take()
        elif self.client.is_busy or self.talk.state:
            self.action_stop()
        else:
            self._hint = "Ctrl+C again quits"

    def _send(self) -> None:
        if self._is_list_due:  # what was typed meanwhile was meant for the list, and is no prompt
            return
        client, text = self.client, self.composer.text.strip()
        own = commands.own_command_in(text, client) if text else None
        if not client.is_linked and own != "quit":
            client.go_alone()
        elif own:
            self.composer.take()
            self.action_command(own)
        elif text:
            self._attempt(partial(client.prompt, self.composer.take(), links_in(text, client.transcript.cwd)))
            self.pane.follow()

    @work(description="task")
    async def _attempt(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except EXPECTED as error:
            self.client.tell("error", str(error))

    def _choose(self, task: Callable[[], Awaitable[None]]) -> None:
        async def choose() -> None:
            try:
                await task()
            finally:
                self._is_list_due = False

        if not self._is_list_due:
            self._is_list_due = True
            self._attempt(choose)

    async def _pick(self, picker: Picker) -> str | None:
        try:
            return await self.push_screen_wait(picker)
        finally:
            self._is_list_due = False
            self.asking.wait_anew()

    async def _redraw(self) -> None:
        while True:
            self.client.changed.clear()
            start = time.monotonic()
            self._draw()
            rest_s = 2 * (time.monotonic() - start)  # which leaves time for the keys and the stream
            await asyncio.sleep(min(max(rest_s, _FRAME_S), _LONGEST_FRAME_S))
            await self.client.changed.wait()

    def _draw(self) -> None:
        client, transcript, (width, height) = self.client, self.client.transcript, self._room
        if self.pane.transcript is not transcript:
            self.pane.show(transcript)
        self.pane.catch_up()
        self.asking.show(client.asks, transcript.cwd)
        while client.returned:
            self.composer.put_back(client.returned.pop())
        self.composer.complete_from(transcript.commands + commands.own_commands(client), transcript.cwd)
        self.composer.placeholder = "Your answer, or its label" if self.asking.is_question else "Your message"
        self._top.show(status.title_bar(client, width - 2))
        self._plan.show(Text() if self.asking.ask else status.plan_bar(client, max(height // 6, 1)))
        self._status.show(status.status_bar(client, self.talk, self._hint, width - 2))

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every local variable, and keys are among them."""
        self.fault = getattr(error, "error", error)  # as a worker wraps it
        log.error("The chat failed", exc_info=self.fault)
        self.exit()
