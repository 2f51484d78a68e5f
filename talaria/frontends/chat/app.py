"""The chat's screen: what is on it, and what the keys do."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.theme import Theme

from agent.base.errors import EXPECTED_ERRORS
from talaria.frontends.chat import colours, commands, status
from talaria.frontends.chat.approval_panel import ApprovalPanel
from talaria.frontends.chat.clickable_bar import ClickableBar
from talaria.frontends.chat.completion import mentioned_file_links
from talaria.frontends.chat.composer import Composer
from talaria.frontends.chat.controller import ChatController
from talaria.frontends.chat.picker import Picker
from talaria.frontends.chat.textual_internals import AppWithoutTraceback
from talaria.frontends.chat.transcript import ReplyBlock
from talaria.frontends.chat.transcript_view import TranscriptView
from talaria.frontends.chat.voice import ChatVoice

KEY_REPEAT_S = 0.7  # A key that comes again sooner than this may be held down.

_MIN_FRAME_GAP_S = 1 / 30
_MAX_FRAME_GAP_S = 0.25
_BAR_PADDING_CELLS = 2
_THEME = Theme(
    "talaria",
    primary=colours.ACCENT,
    warning=colours.WARNING,
    error=colours.BAD,
    foreground=colours.FOREGROUND,
    background=colours.BACKGROUND,
    surface=colours.SURFACE,
    variables={"muted": colours.MUTED},
)
_GREETING = """\
Say what you want done in this folder.

`@` attaches a file, `/` lists the commands, Ctrl+S opens an earlier session, and F1 shows the keys.\
"""


class ChatApp(AppWithoutTraceback):
    CSS_PATH = "chat.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit", priority=True)]

    def __init__(self, controller: ChatController, voice: ChatVoice) -> None:
        super().__init__()
        self.controller = controller
        self.voice = voice
        self.register_theme(_THEME)
        self.theme = _THEME.name

        self.composer = Composer(self._consume_key, self._submit_input)
        self.approval_panel = ApprovalPanel(self.composer)
        self.transcript_view = TranscriptView(controller.transcript, placeholder=ReplyBlock(_GREETING))
        self._title_bar = ClickableBar(id="top")
        self._plan_bar = ClickableBar(id="plan")
        self._status_bar = ClickableBar(id="status")

        self._terminal_size = self.size
        self._quit_hint = ""  # It is shown from a first Ctrl+C until the next key.
        self._is_picker_pending = False  # It is true from the key that asks for a picker until that closes.
        self._last_talk_key_time = -math.inf
        self._key_actions: dict[str, Callable[[], object]] = {
            "escape": self.action_stop,
            "ctrl+c": self._copy_clear_or_stop,
            "ctrl+o": self.transcript_view.toggle_all,
            "ctrl+s": partial(self.action_command, "sessions"),
            "shift+tab": partial(self.action_command, "mode"),
            "f1": self.action_keys,
            "pageup": lambda: self._view_to_scroll().scroll_page_up(animate=False),
            "pagedown": lambda: self._view_to_scroll().scroll_page_down(animate=False),
            "ctrl+end": self.transcript_view.jump_to_end,
        }

    def compose(self) -> ComposeResult:
        yield self._title_bar
        yield self.transcript_view
        yield self._plan_bar
        yield self.approval_panel
        yield self.composer.completion_list
        yield self.composer
        yield self._status_bar

    def on_load(self) -> None:
        # Textual has just made tasks start eagerly, but a host on this loop counts on their usual order.
        asyncio.get_running_loop().set_task_factory(None)

    def on_ready(self) -> None:
        self.composer.focus()
        self._run_in_background(self._redraw_on_changes)
        self._run_in_background(self.controller.reconnect_when_lost)
        self._run_in_background(self.controller.reload_after_undo)
        self._run_in_background(self.voice.speak_replies)

    def on_resize(self, event: events.Resize) -> None:
        self._terminal_size = event.size  # `self.size` changes only later.
        self.controller.changed.set()

    def on_text_area_changed(self) -> None:
        self.call_after_refresh(self.approval_panel.fit_to_screen)

    def action_keys(self) -> None:
        """Show the table of keys."""
        self.controller.transcript.add_aside(ReplyBlock(commands.KEYS_HELP))
        self.transcript_view.jump_to_end()
        self.controller.changed.set()

    def action_talk(self) -> None:
        """Start or end a recording, whose words go into the composer."""
        self.voice.toggle_recording(self.composer.insert_dictation)

    def action_stop(self) -> None:
        """Stop recording or speaking, or else cancel the turn."""
        if self.voice.is_active:
            self.voice.stop()
        elif self.controller.is_connected:
            self._run_in_background(self.controller.cancel)

    def action_command(self, name: str) -> None:
        """Run one of the chat's own slash commands, or open the picker of the option that has this name."""
        if name == "quit":
            self.exit()
        elif name == "speak":
            self.voice.toggle_spoken_replies()
        elif name == "new":
            self._run_in_background(partial(self.controller.new_session, self.controller.transcript.cwd))
        elif name == "sessions":
            self._start_picking(partial(commands.pick_session, self.controller, self._show_picker))
        else:
            self._start_picking(partial(commands.pick_option, self.controller, self._show_picker, name))

    def _view_to_scroll(self) -> TranscriptView:
        """The page keys scroll an approval that is too long for its panel, and otherwise the transcript."""
        panel = self.approval_panel
        if panel.request and panel.details.max_scroll_y:
            return panel.details
        return self.transcript_view

    def _consume_key(self, event: events.Key) -> bool:
        """Act on a key that answers an approval or is one of the chat's shortcuts. Returns whether it was."""
        is_second_ctrl_c = event.key == "ctrl+c" and bool(self._quit_hint)
        self._quit_hint = ""
        self.controller.changed.set()

        if self.approval_panel.consume_key(event):
            return True
        if is_second_ctrl_c or (event.key == "ctrl+d" and not self.composer.text):
            self.exit()
        elif event.key == "ctrl+r":
            self._talk_unless_key_is_held(event.time)
        elif event.key in self._key_actions:
            self._key_actions[event.key]()
        else:
            return False
        return True

    def _talk_unless_key_is_held(self, key_time: float) -> None:
        is_held = key_time - self._last_talk_key_time < KEY_REPEAT_S
        self._last_talk_key_time = key_time
        if not is_held:
            self.action_talk()

    def _copy_clear_or_stop(self) -> None:
        """Ctrl+C does the first of these that applies: copy, clear the input, stop, or offer to quit."""
        selected = self.composer.selected_text or self.screen.get_selected_text()
        if selected:
            self.copy_to_clipboard(selected)
            self.screen.clear_selection()
        elif self.composer.text:
            self.composer.pop_text()
        elif self.controller.is_busy or self.voice.is_active:
            self.action_stop()
        else:
            self._quit_hint = "Ctrl+C again quits"

    def _submit_input(self) -> None:
        """Enter runs a command of the chat's or sends a prompt. While disconnected, it ends the waiting."""
        if self._is_picker_pending:  # What was typed meanwhile was meant for the picker, and is no prompt.
            return
        text = self.composer.text.strip()
        transcript = self.controller.transcript
        command = commands.chat_command_in(text, transcript)

        if not self.controller.is_connected and command != "quit":
            self.controller.stop_waiting_for_server()
        elif command:
            self.composer.pop_text()
            self.action_command(command)
        elif text:
            self.composer.pop_text()
            links = mentioned_file_links(text, transcript.cwd)
            self._run_in_background(partial(self.controller.prompt, text, links))
            self.transcript_view.jump_to_end()

    @work(description="task")
    async def _run_in_background(self, task: Callable[[], Awaitable[None]]) -> None:
        """Run `task` as a Textual worker. An expected error becomes a notice, and any other ends the chat."""
        try:
            await task()
        except EXPECTED_ERRORS as error:
            self.controller.show_notice("error", str(error))

    def _start_picking(self, pick: Callable[[], Awaitable[None]]) -> None:
        """Run `pick`, which shows a picker, unless another picker is open or about to open."""

        async def pick_and_reset() -> None:
            try:
                await pick()
            finally:
                self._is_picker_pending = False

        if not self._is_picker_pending:
            self._is_picker_pending = True
            self._run_in_background(pick_and_reset)

    async def _show_picker(self, picker: Picker) -> str | None:
        try:
            return await self.push_screen_wait(picker)
        finally:
            self._is_picker_pending = False
            self.approval_panel.restart_quiet_period()  # The picker may have covered an approval.

    async def _redraw_on_changes(self) -> None:
        while True:
            self.controller.changed.clear()
            start = time.monotonic()
            self._draw()

            # Resting for twice as long as the drawing took leaves time for the keys and the model's stream.
            rest_s = 2 * (time.monotonic() - start)
            await asyncio.sleep(min(max(rest_s, _MIN_FRAME_GAP_S), _MAX_FRAME_GAP_S))
            await self.controller.changed.wait()

    def _draw(self) -> None:
        """Bring every widget up to date with the controller."""
        transcript = self.controller.transcript
        if self.transcript_view.transcript is not transcript:
            self.transcript_view.show(transcript)
        self.transcript_view.update_lines()
        self.approval_panel.show(self.controller.requests, transcript.cwd)
        self._update_composer()
        self._update_bars()

    def _update_composer(self) -> None:
        while self.controller.unsent_texts:
            self.composer.put_back(self.controller.unsent_texts.pop())

        transcript = self.controller.transcript
        all_commands = transcript.commands + commands.chat_commands(transcript)
        self.composer.set_completion_sources(all_commands, transcript.cwd)
        is_question = self.approval_panel.is_question
        self.composer.placeholder = "Your answer, or its label" if is_question else "Your message"

    def _update_bars(self) -> None:
        width = self._terminal_size.width - _BAR_PADDING_CELLS
        self._title_bar.show(status.title_bar(self.controller, width))

        if self.approval_panel.request:  # The approval needs the room.
            self._plan_bar.show(Text())
        else:
            max_steps = max(self._terminal_size.height // 6, 1)
            self._plan_bar.show(status.plan_bar(self.controller, max_steps))

        self._status_bar.show(status.status_bar(self.controller, self.voice, self._quit_hint, width))
