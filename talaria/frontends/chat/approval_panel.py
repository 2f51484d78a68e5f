"""The approval or question that waits. It takes no answer until it has been seen, with the keys at rest."""

import asyncio
import math
from dataclasses import dataclass

from rich.text import Text
from textual import events, work
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.message import Message

from talaria.frontends.chat.clickable_bar import Bar
from talaria.frontends.chat.client import PERMISSION, Ask
from talaria.frontends.chat.composer import Composer
from talaria.frontends.chat.lines import ACCENT, MUTED, clickable, one_line
from talaria.frontends.chat.transcript import Json, Proposal, Speech, Transcript
from talaria.frontends.chat.transcript_view import Pane
from talaria.terminal.choices import answer_in, labels_for

QUIET_S = 0.7  # longer than a held key waits before it repeats

_KEYS = {"allow_once": "ctrl+y", "allow_always": "ctrl+g", "reject_once": "ctrl+n"}
_ROWS_OF_OTHERS = 6  # the title, a line of the transcript, three borders and the status


@dataclass(frozen=True)
class Choice:
    key: str  # or, for the option of a question, its label
    label: str
    answer: Json
    takes_reason: bool = False


class Choices(Bar):
    def action_choose(self, place: int) -> None:
        self.query_ancestor(Asking).choose(place)


class Asking(Vertical):
    def __init__(self, composer: Composer) -> None:
        super().__init__()
        self.ask: Ask | None = None
        self.pane = Pane(Transcript(), follows=False)
        self._composer = composer
        self._buttons = Choices()
        self._choices: list[Choice] = []
        self._ready_at = math.inf  # on the clock that stamps each key as it is read
        self._stirred = asyncio.Event()

    @property
    def is_question(self) -> bool:
        return self.ask is not None and self.ask.method != PERMISSION

    def compose(self) -> ComposeResult:
        yield self.pane
        yield VerticalScroll(self._buttons, can_focus=False)

    def on_mount(self) -> None:
        self.watch(self.pane, "scroll_y", self._count_rest)
        self.watch(self.pane, "virtual_size", self.on_resize)

    def on_resize(self) -> None:
        self.fit()
        self.call_after_refresh(self._count_rest)

    def show(self, asks: list[Ask], cwd: str) -> None:
        waiting = [ask for ask in asks if not ask.answer.done()]
        ask = waiting[0] if waiting else None
        if ask is not self.ask:
            self.ask, self.display = ask, ask is not None
            self._choices = _choices_for(ask) if ask else []
            subject = Transcript("", cwd)
            if ask:
                params = ask.params
                subject.add(Speech(params["message"]) if self.is_question else Proposal(params["toolCall"]))
            self.pane.show(subject)
            self.wait_anew()
        more = f" (1 of {len(waiting)})" * (len(waiting) > 1)
        self.border_title = ("A question" if self.is_question else "Allow this?") + more

    def wait_anew(self) -> None:
        """As when it has just come into view."""
        self._ready_at = math.inf
        self.workers.cancel_group(self, "quiet")
        self._draw_choices()
        if self.ask:
            self._await_quiet()

    def fit(self) -> None:
        taken = (
            self.query_one(VerticalScroll).size.height + self._composer.outer_size.height + _ROWS_OF_OTHERS
        )
        self.pane.styles.max_height = max(self.screen.size.height - taken, 1)

    def takes_key(self, event: events.Key) -> bool:
        if self.ask is None:
            return False
        keys = [choice.key for choice in self._choices]
        is_answer = self.is_question and event.key == "enter"
        is_choice = event.key in keys and not event.is_printable
        if event.time < self._ready_at:
            self._stirred.set()
        elif is_choice:
            self.choose(keys.index(event.key))
        elif is_answer and (text := self._composer.text.strip()):
            self._composer.take()
            self._answer(_accepted(answer_in(text, _options_of(self.ask))))
        return is_answer or is_choice

    def choose(self, place: int) -> None:
        if self._ready_at == math.inf or place >= len(self._choices):
            return
        choice = self._choices[place]
        if not choice.takes_reason:
            self._answer(choice.answer)
        elif self._composer.text.strip():
            self._answer(choice.answer | {"_meta": {"reason": self._composer.take()}})

    def _answer(self, answer: Json) -> None:
        if self.ask and not self.ask.answer.done():
            self.ask.answer.set_result(answer)

    @work(group="quiet")
    async def _await_quiet(self) -> None:
        await self.wait_for_refresh()
        while True:
            self._stirred.clear()
            await asyncio.sleep(QUIET_S)
            if not self._stirred.is_set() and self.screen.is_active:
                break
        self._ready_at = Message().time
        self._draw_choices()

    def _draw_choices(self) -> None:
        is_ready, rows = self._ready_at < math.inf, []
        for place, choice in enumerate(self._choices):
            key = choice.key.replace("ctrl+", "^").upper() if is_ready else ""
            row = Text.assemble(
                (f"{key:>2} ", f"bold {ACCENT}"), one_line(choice.label, MUTED * (not is_ready))
            )
            rows.append(clickable(row, f"choose({place})"))
        self._buttons.show(Text("\n").join(rows))
        self.call_after_refresh(self.fit)

    def _count_rest(self) -> None:
        rest = self.pane.lines_below
        self.border_subtitle = f"{rest:,} more line{'s' * (rest > 1)} below: PgDn" if rest else ""


def _choices_for(ask: Ask) -> list[Choice]:
    if ask.method != PERMISSION:
        names = _options_of(ask)
        choices = [
            Choice(key, name, _accepted(name)) for key, name in zip(labels_for(names), names, strict=True)
        ]
        return [*choices, Choice("ctrl+n", "Leave it unanswered", {"action": "decline"})]
    choices = []
    for option in ask.params["options"]:
        answer = {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        choices.append(Choice(_KEYS.get(option["kind"], ""), option["name"], answer))
        if option["kind"] == "reject_once":
            choices.append(Choice("ctrl+t", "Reject, and tell it why: type that first", answer, True))
    return choices


def _options_of(question: Ask) -> list[str]:
    return list(question.params["requestedSchema"]["properties"]["answer"].get("enum", ()))


def _accepted(text: str) -> Json:
    return {"action": "accept", "content": {"answer": text}}
