"""The panel that shows an approval or a question.

So that nothing is approved by accident, it takes no answer until it has been drawn and the keys are at rest.
"""

import asyncio
import math
from dataclasses import dataclass

from rich.text import Text
from textual import events, work
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.message import Message

from acp_server.protocol.json_rpc import Json
from talaria.frontends.chat.clickable_bar import ClickableBar
from talaria.frontends.chat.colours import ACCENT, MUTED
from talaria.frontends.chat.composer import Composer
from talaria.frontends.chat.controller import HostRequest
from talaria.frontends.chat.text_lines import clickable, one_line
from talaria.frontends.chat.transcript import ApprovalBlock, ChatTranscript, ReplyBlock
from talaria.frontends.chat.transcript_view import TranscriptView
from talaria.terminal.choices import labels_for, resolve_answer

QUIET_S = 0.7  # The keys must rest this long, which is longer than a held key waits before it repeats.

_KEYS_BY_OPTION_KIND = {"allow_once": "ctrl+y", "allow_always": "ctrl+g", "reject_once": "ctrl+n"}
_RESERVED_ROWS = 6  # These are the title, a line of the transcript, three borders and the status.
_NOT_READY = math.inf


@dataclass(frozen=True)
class _PanelChoice:
    key: str  # For a question's option, it is the letter to type.
    label: str
    response: Json
    takes_reason: bool = False  # The text in the composer is sent along as the reason.


class ChoiceButtons(ClickableBar):
    def action_choose(self, index: int) -> None:
        self.query_ancestor(ApprovalPanel).choose(index)


class ApprovalPanel(Vertical):
    def __init__(self, composer: Composer) -> None:
        super().__init__()
        self.request: HostRequest | None = None
        self.details = TranscriptView(ChatTranscript(), follows_end=False)
        self._composer = composer
        self._buttons = ChoiceButtons()
        self._choices: list[_PanelChoice] = []
        self._ready_at = _NOT_READY  # Only later keys count. It is on the clock that stamps each key.
        self._early_key_pressed = asyncio.Event()

    @property
    def is_question(self) -> bool:
        return self.request is not None and self.request.is_question

    @property
    def _is_ready_for_answer(self) -> bool:
        return self._ready_at != _NOT_READY

    def compose(self) -> ComposeResult:
        yield self.details
        yield VerticalScroll(self._buttons, can_focus=False)

    def on_mount(self) -> None:
        self.watch(self.details, "scroll_y", self._show_lines_below)
        self.watch(self.details, "virtual_size", self.on_resize)

    def on_resize(self) -> None:
        self.fit_to_screen()
        self.call_after_refresh(self._show_lines_below)

    def show(self, requests: list[HostRequest], cwd: str) -> None:
        """Show the first request that is unanswered, or hide the panel if there is none."""
        waiting = [request for request in requests if not request.answer.done()]
        first = waiting[0] if waiting else None
        if first is not self.request:
            self._show_request(first, cwd)

        title = "A question" if self.is_question else "Allow this?"
        self.border_title = f"{title} (1 of {len(waiting)})" if len(waiting) > 1 else title

    def restart_quiet_period(self) -> None:
        """Take no answer until the keys have rested again, as when the panel has just come into view."""
        self._ready_at = _NOT_READY
        self.workers.cancel_group(self, "quiet")
        self._draw_choices()
        if self.request:
            self._become_ready_when_quiet()

    def fit_to_screen(self) -> None:
        """Limit the height of the details, so that the choices and the composer stay on the screen."""
        choice_rows = self.query_one(VerticalScroll).size.height
        other_rows = choice_rows + self._composer.outer_size.height + _RESERVED_ROWS
        self.details.styles.max_height = max(self.screen.size.height - other_rows, 1)

    def consume_key(self, event: events.Key) -> bool:
        """Answer with the key, unless it comes too early. Returns whether it is a key that answers."""
        if self.request is None:
            return False
        keys = [choice.key for choice in self._choices]
        is_choice = event.key in keys and not event.is_printable
        submits_text = self.is_question and event.key == "enter"

        if event.time < self._ready_at:
            self._early_key_pressed.set()
        elif is_choice:
            self.choose(keys.index(event.key))
        elif submits_text and self._composer.text.strip():
            answer = resolve_answer(self._composer.pop_text(), _question_options(self.request))
            self._respond(_accept_response(answer))
        return is_choice or submits_text

    def choose(self, index: int) -> None:
        """Answer with a choice, unless it is too early or the choice needs a reason and none is typed."""
        if not self._is_ready_for_answer or index >= len(self._choices):
            return
        choice = self._choices[index]
        if not choice.takes_reason:
            self._respond(choice.response)
        elif self._composer.text.strip():
            self._respond(choice.response | {"_meta": {"reason": self._composer.pop_text()}})

    def _show_request(self, request: HostRequest | None, cwd: str) -> None:
        self.request = request
        self.display = request is not None

        details = ChatTranscript("", cwd)
        if request is None:
            self._choices = []
        elif request.is_question:
            self._choices = _question_choices(request)
            details.add(ReplyBlock(request.params["message"]))
        else:
            self._choices = _approval_choices(request)
            details.add(ApprovalBlock(request.params["toolCall"]))
        self.details.show(details)
        self.restart_quiet_period()

    def _respond(self, response: Json) -> None:
        if self.request and not self.request.answer.done():
            self.request.answer.set_result(response)

    @work(group="quiet")
    async def _become_ready_when_quiet(self) -> None:
        """Wait until the panel is drawn, no dialog covers it, and no key has come for `QUIET_S`."""
        await self.wait_for_refresh()
        while True:
            self._early_key_pressed.clear()
            await asyncio.sleep(QUIET_S)
            if not self._early_key_pressed.is_set() and self.screen.is_active:
                break
        self._ready_at = Message().time  # A new message is stamped with the time now.
        self._draw_choices()

    def _draw_choices(self) -> None:
        """List the choices. Until they can be chosen, they are greyed out and their keys are hidden."""
        is_ready = self._is_ready_for_answer
        rows = []
        for index, choice in enumerate(self._choices):
            key = choice.key.replace("ctrl+", "^").upper() if is_ready else ""
            label = one_line(choice.label, "" if is_ready else MUTED)
            row = Text.assemble((f"{key:>2} ", f"bold {ACCENT}"), label)
            rows.append(clickable(row, f"choose({index})"))
        self._buttons.show(Text("\n").join(rows))
        self.call_after_refresh(self.fit_to_screen)

    def _show_lines_below(self) -> None:
        """Say on the border how much of the details the user has yet to scroll to."""
        count = self.details.lines_below
        noun = "line" if count == 1 else "lines"
        self.border_subtitle = f"{count:,} more {noun} below: PgDn" if count else ""


def _question_choices(question: HostRequest) -> list[_PanelChoice]:
    options = _question_options(question)
    choices = [
        _PanelChoice(letter, option, _accept_response(option))
        for letter, option in zip(labels_for(options), options, strict=True)
    ]
    return [*choices, _PanelChoice("ctrl+n", "Leave it unanswered", {"action": "decline"})]


def _approval_choices(approval: HostRequest) -> list[_PanelChoice]:
    choices = []
    for option in approval.params["options"]:
        response = {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        choices.append(_PanelChoice(_KEYS_BY_OPTION_KIND.get(option["kind"], ""), option["name"], response))
        if option["kind"] == "reject_once":
            label = "Reject, and tell it why: type that first"
            choices.append(_PanelChoice("ctrl+t", label, response, takes_reason=True))
    return choices


def _question_options(question: HostRequest) -> list[str]:
    answer_field = question.params["requestedSchema"]["properties"]["answer"]
    return list(answer_field.get("enum", ()))


def _accept_response(answer: str) -> Json:
    """The response that fills in a question's form."""
    return {"action": "accept", "content": {"answer": answer}}
