"""Events and approvals on a terminal. Whatever models and tools say is shown as text, never obeyed."""

import asyncio
import os
import re
import sys
import textwrap
import threading
from contextlib import suppress
from typing import IO, assert_never

from rich.console import Console
from rich.text import Text

from agent.subagents.flatten import SubagentEventFlattener, flatten_approval
from agent.transcript import events
from agent.transcript.frontend import Approval, ApprovalDecision, Question
from agent.transcript.prompt_parts import describe_resource
from agent.transcript.visible_text import spell_out, visible_approval, visible_card
from agent.transcript.visible_text import visible as visible
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, Image, Part, Resource, Speech
from talaria.terminal.choices import answer_in, labels_for
from tools.base.diffs import unified_diff
from tools.contract.long_output import strip_terminal_codes

_HIDDEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")
_PLAN_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_NOTICE_STYLES = {"info": "cyan", "warning": "yellow", "error": "red"}
_RESULT_LINES = 12


def escape_controls(text: str) -> str:
    """For prose, which may come in pieces: only what could repaint or reorder the screen is spelled out."""
    return _HIDDEN.sub(lambda match: spell_out(match[0]), text.replace("\r\n", "\n"))


def remark(text: str) -> None:
    """On standard error, so that what scripts read stays clean."""
    print(visible(text), file=sys.stderr, flush=True)


class Printer:
    """A listener that writes to one stream."""

    def __init__(self, stream: IO[str]) -> None:
        self.console = Console(file=stream, soft_wrap=True, highlight=False, markup=False, emoji=False)
        self._flowing = ""  # the kind of text that is in the middle of a line
        self._cards: dict[str, Card] = {}
        self._streamed: set[str] = set()
        self._flattener = SubagentEventFlattener(with_words=False)

    async def caught_up(self) -> None:
        """Writing blocks, so there is never a backlog."""

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelText(text):
                self._flow("speech", text, "")
            case events.ModelThought(text):
                self._flow("thought", text, "dim italic")
            case events.DirectAnswer(text):
                self.line(text)
            case events.UserText(parts):
                self.line(f"\n> {' '.join(map(_describe_part, parts))}", "bold magenta")
            case events.CallShown(call, card):
                self._cards[call.id] = card
                self.show_card(card)
            case events.CallOutput(call_id, text):
                self._streamed.add(call_id)
                self._flow("output", strip_terminal_codes(text), "dim")
            case events.CallEnded(result):
                self._show_result(result)
            case events.PlanChanged(steps):
                for step in steps:
                    self.line(f"  {_PLAN_MARKS[step.status]} {step.text}", "cyan")
            case events.Notice(severity, title, detail):
                self.line(f"{title}. {detail}".strip(), _NOTICE_STYLES[severity])
            case events.SubagentStarted() | events.FromSubagent() | events.SubagentEnded():
                for flat in self._flattener.flatten(event):
                    self.show(flat)
            case events.CallRunning() | events.ContextUsed() | events.TitleChanged():
                pass
            case events.OptionsChanged() | events.CommandsChanged() | events.TurnUndoable():
                pass
            case _:
                assert_never(event)

    def line(self, text: str, style: str = "", end: str = "\n") -> None:
        self.end_line()
        self.console.print(Text(visible(text), style), end=end)

    def end_line(self) -> None:
        if self._flowing:
            self.console.print()
        self._flowing = ""

    def _flow(self, kind: str, text: str, style: str) -> None:
        if self._flowing != kind:
            self.end_line()
        self.console.print(Text(escape_controls(text), style), end="")
        self._flowing = "" if text.endswith("\n") else kind

    def show_card(self, card: Card) -> None:
        card = visible_card(card)
        label = (
            card.title.partition("] ")[0] + "] "
            if card.title != card.command and card.title[:1] == "["
            else ""
        )
        self.line(f"{label}$ {card.command}" if card.command else f"* {card.title}", "bold")
        if card.code:
            self.line(textwrap.indent(card.code.rstrip(), "  "))
        for diff in card.diffs:
            for line in unified_diff(diff.old or "", diff.new or "", skipped=diff.skipped).split("\n"):
                self.line(f"  {line}", _DIFF_STYLES.get(line[:1], ""))

    def _show_result(self, result: Result) -> None:
        lines = (result.text if result.display is None else result.display).splitlines()
        if result.call_id in self._streamed:
            lines = lines[-1:]
        elif self._cards[result.call_id].command:
            lines = [f"({len(lines) - _RESULT_LINES} earlier lines)"] * (len(lines) > _RESULT_LINES) + lines[
                -_RESULT_LINES:
            ]
        elif len(lines) > _RESULT_LINES:
            lines = [*lines[:_RESULT_LINES], f"({len(lines) - _RESULT_LINES} more lines)"]
        for line in lines:
            self.line(f"  {line}", "dim" if result.status == "done" else "red")


class Keyboard:
    """An approver that asks on the terminal, or refuses where there is none."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._input = _open_terminal()
        self._one_at_a_time = asyncio.Lock()

    @property
    def present(self) -> bool:
        return self._input is not None

    async def approve(self, approval: Approval) -> ApprovalDecision:
        if not self.present:
            return ApprovalDecision("unavailable", "nobody", "there is no terminal to ask on")
        async with self._one_at_a_time:
            if approval.child:  # others may have printed since its call was shown
                approval = flatten_approval(approval)
                self._printer.show_card(approval.card)
            return await self._approve(visible_approval(approval))

    async def _approve(self, approval: Approval) -> ApprovalDecision:
        self._printer.line(approval.reason, "yellow")
        always = f"[a] {approval.always}  " * bool(approval.always)
        while True:
            answer = await self._read(f"Allow? [y] once  {always}[n] reject  [n WHY] and say why: ")
            if rejection := re.fullmatch(
                r"(?i)(?:n|no|reject)(?:[\s,:]+(.*))?", "n" if answer is None else answer
            ):
                return ApprovalDecision("reject", "user in terminal", rejection[1] or "")
            if (answer or "").lower() in ("y", "yes", "once"):
                return ApprovalDecision("once", "user in terminal")
            if always and (answer or "").lower() in ("a", "always"):
                return ApprovalDecision("always", "user in terminal")

    async def ask(self, question: Question) -> str | None:
        if not self.present:
            return None
        for label, option in zip(labels_for(question.options), question.options, strict=True):
            self._printer.line(f"  {label}. {option}")
        return answer_in(await self._read("Your answer: ") or "", question.options) or None

    async def _read(self, prompt: str) -> str | None:
        """A line, or None at the end of input. A daemon thread reads it, so a cancel need not wait."""
        assert self._input is not None
        terminal, loop, lines = self._input, asyncio.get_running_loop(), asyncio.Queue[bytes]()
        if sys.platform != "win32":
            import termios

            termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead answers nothing
        self._printer.line(prompt, "bold yellow", end="")

        def read() -> None:
            line = b""
            with suppress(OSError):
                line = os.read(terminal, 65_536)
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(lines.put_nowait, line)

        threading.Thread(target=read, daemon=True).start()
        line = await lines.get()
        return line.decode(errors="replace").strip() if line else None


def _open_terminal() -> int | None:
    """The keyboard's descriptor, if the user can also see what is asked. Standard input may be a pipe."""
    if not sys.stderr.isatty():
        return None
    if sys.stdin and sys.stdin.isatty():
        return sys.stdin.fileno()
    try:
        return os.open("CONIN$" if sys.platform == "win32" else "/dev/tty", os.O_RDONLY)
    except OSError:
        return None


def _describe_part(part: Part) -> str:
    if isinstance(part, Resource):
        return f"[{describe_resource(part)}]"
    if isinstance(part, Speech):
        return part.words
    return "[image]" if isinstance(part, Image) else part.text
