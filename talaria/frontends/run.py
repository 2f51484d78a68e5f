"""`talaria run`: one task in the terminal."""

import json
import os
import select
import stat
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path

from agent.base.errors import EXPECTED_ERRORS, BadRequestError
from agent.base.markdown import fenced
from agent.base.signals import on_stop_signals
from agent.commands.options import OPTION_COMMANDS
from agent.commands.parsing import split_command
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.models.scripted import is_scripted
from agent.session.session import Session
from agent.subagents.crew_progress import unfinished_crew
from agent.transcript.changes.turn_summary import TurnSummary, describe_summary, summarize_turn
from agent.transcript.frontend import Frontend
from agent.transcript.history import History
from agent.transcript.narrator import NON_ACP_STOP_REASONS, describe_ending
from agent.transcript.submission import TurnResult
from sessions.ledger.entries import Announced, Prompt, Reported, Result
from sessions.ledger.ledger import SessionRecord
from sessions.ledger.values import Text
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import Keyboard, Printer, escape_controls
from tools.base.encoding_detection import decode_text
from tools.secrets.detector import SecretDetector

_STDIN_WAIT_S = 3


@dataclass(frozen=True)
class Task:
    text: str
    cwd: Path
    chosen: dict[str, str]  # session options
    continues: bool = False
    session: str | None = None
    as_json: bool = False
    crew: str = ""  # that `text` asks for
    objective: str = ""  # of that crew


def read_task(words: list[str], command: str = "talaria run") -> str:
    """The task as given, with whatever is piped in. Raises ValueError if that makes none."""
    waits = words[-1:] in ([], ["-"])
    argument = " ".join(words[:-1] if waits else words)
    piped = ""
    if sys.stdin and not sys.stdin.isatty() and (waits or _input_is_coming()):
        text = decode_text(sys.stdin.buffer.read())
        if text is None:
            raise ValueError("Standard input is not text.")
        # Beside a task it is data. A session masks the secrets in a code block, but not those that are typed.
        piped = fenced(text) if argument and SecretDetector().find(text) else text
    task = "\n\n".join(part for part in (argument, piped) if part.strip())
    if not task:
        raise ValueError(f'Give a task, as in: {command} "fix the failing test"')
    return task


async def run_task(host: Host, task: Task) -> int:
    printer = Printer(sys.stderr)
    door = Frontend(printer, Keyboard(printer), stays_between_turns=False)
    try:
        with redirect_stdout(sys.stderr):  # where what a plugin prints belongs
            session = await _session_for(host, task, door)
    except EXPECTED_ERRORS as error:
        if task.as_json:
            print(json.dumps({"session": None, "stop_reason": "failed", "error": str(error)}))
        raise

    if task.session or task.continues:
        printer.line(
            f"Continuing {session.id[:8]} in {session.options.cwd}, in {session.options.mode} mode.", "cyan"
        )
    turn = session.submit([Text(text=task.text)])
    with on_stop_signals(host.interrupt, on_ctrl_c=session.cancel), redirect_stdout(sys.stderr):
        ending = await turn.result()
        await host.close(session.id)
    printer.end_line()

    stopped = [e for e in ending.entries if isinstance(e, Result) and e.status in ("refused", "rejected")]
    if ending.reason not in ("end_turn", *NON_ACP_STOP_REASONS):
        printer.line(f"{describe_ending(ending.reason)}. {ending.error or ''}".strip(), "red")
    elif stopped and stopped[-1].status == "rejected":
        printer.line('Stopped. Say what you want instead with: talaria run --continue "..."', "yellow")
    elif stopped:
        remedy = "Run it on a terminal, or allow more with --mode auto or --mode full."
        printer.line(
            f"Refused {len(stopped)} of the calls in {session.options.mode} mode. {remedy}", "yellow"
        )

    is_blocked = any(isinstance(e, Reported) and e.status in ("blocked", "rejected") for e in ending.entries)
    summary = summarize_turn(ending.entries, session.options.cwd)
    if task.as_json:
        print(json.dumps(_report(session, ending, summary), indent=2), flush=True)
    elif ending.answer and not (
        sys.stdout.isatty() and sys.stderr.isatty()
    ):  # else it is on the screen already
        print(escape_controls(ending.answer) if sys.stdout.isatty() else ending.answer, flush=True)
    if summary:
        printer.line(describe_summary(summary), "cyan")
    return DONE if ending.reason == "end_turn" and not stopped and not is_blocked else FAILED


async def _session_for(host: Host, task: Task, door: Frontend) -> Session:
    cwd = str(task.cwd)
    if task.session:
        record = await find_session(host, task.session)
    elif task.continues:
        record = await _last_session(host, task)
    else:
        return await host.create(lambda _: door, cwd, **task.chosen)
    return await host.open(lambda _: door, record.id, **task.chosen)


async def _last_session(host: Host, task: Task) -> SessionRecord:
    """For a crew, the last in which it is unfinished. With a new objective it starts in the last of all."""
    recent = await host.ledger.recent(cwd=str(task.cwd))
    records = [record for record in recent if record.title or await _has_chosen_options(host, record)]
    for record in records if task.crew else ():
        history = History(record.imported)
        for stored in await host.ledger.entries(record.id):
            history.add(stored)
        crew, _ = unfinished_crew(history) or (None, [])
        if crew and crew.name == task.crew and task.objective in ("", crew.objective):
            return record
    if task.crew and not task.objective:
        raise BadRequestError(f"The crew {task.crew} is not unfinished in any session in {task.cwd}.")
    if not records:
        raise BadRequestError(f"There is no session in {task.cwd} to continue.")
    return records[0]


async def _has_chosen_options(host: Host, record: SessionRecord) -> bool:
    """As after `talaria run "/mode plan"`, which gives a session no title."""
    entries = (stored.entry for stored in await host.ledger.entries(record.id))
    typed = (split_command(entry.parts) for entry in entries if isinstance(entry, Prompt))
    return any(name in OPTION_COMMANDS and argument for name, argument in typed)


def _report(session: Session, ending: TurnResult, summary: TurnSummary | None) -> dict[str, object]:
    titles = {entry.call_id: entry.card.title for entry in ending.entries if isinstance(entry, Announced)}
    return {
        "session": session.id,
        "model": session.options.model,
        "scripted": is_scripted(session.options.model),
        "mode": session.options.mode,
        "stop_reason": ending.reason,
        "error": str(ending.error) if ending.error else None,
        "text": ending.answer,
        "calls": [
            {"title": titles[entry.call_id], "status": entry.status}
            for entry in ending.entries
            if isinstance(entry, Result) and entry.call_id in titles
        ],
        "subagents": [
            entry.model_dump(exclude={"kind"}) for entry in ending.entries if isinstance(entry, Reported)
        ],
        "changes": asdict(summary) if summary else None,
        "usage": ending.usage.model_dump() if ending.usage else None,
    }


def _input_is_coming() -> bool:
    """A caller may leave a pipe open that it never writes to, which must not hang the task."""
    if (
        sys.platform == "win32"
        or stat.S_ISREG(os.fstat(0).st_mode)
        or select.select([0], [], [], _STDIN_WAIT_S)[0]
    ):
        return True
    print(
        f"talaria: nothing came on standard input in {_STDIN_WAIT_S} s, so it is left out. "
        "To wait for it, end the task with a lone -",
        file=sys.stderr,
    )
    return False
