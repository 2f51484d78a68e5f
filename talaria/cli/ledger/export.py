"""`talaria sessions export` and `import`."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.base.markdown import escape_markdown, fenced, inline_code
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.services.trajectories import Form, trajectory
from agent.transcript import events
from agent.transcript.history import History
from agent.transcript.narrator import Narrator
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import SessionRecord
from sessions.reports.export import (
    SessionExport,
    export_session,
    import_session,
    missing_subagent_names,
    read_export,
)
from talaria.cli.ledger.sessions import describe_session, local_time, read_history, read_text
from talaria.terminal.output import escape_controls, visible
from tools.base import durable_writes
from tools.base.diffs import unified_diff


async def export(host: Host, prefix: str, output: Path | None, *, as_json: bool) -> None:
    record = await find_session(host, prefix)
    if as_json:
        exported = await export_session(host.ledger, record.id)
        _warn_of_lack(exported)
        text = json.dumps(exported.model_dump(mode="json"), indent=1)
    else:
        text = escape_controls("".join(_markdown(record, await read_history(host, record.id))))
    with _opened(output) as file:
        file.write(f"{text}\n".encode(errors="replace"))


async def export_trajectories(host: Host, prefixes: list[str], output: Path | None, form: Form) -> None:
    ids = dict.fromkeys([(await find_session(host, prefix)).id for prefix in prefixes])
    for warning in await asyncio.to_thread(host.credentials.load_all):
        print(visible(f"talaria: {warning}"), file=sys.stderr)
    with _opened(output) as file:
        for session_id in ids:
            file.write(f"{json.dumps(await trajectory(host, session_id, form))}\n".encode())


async def take_in(host: Host, path: Path, cwd: str | None, *, as_json: bool) -> None:
    try:
        exported = read_export(read_text(path))
    except ValueError as error:
        raise AgentError(visible(f"{path} was not imported. {error}")) from error
    record, is_new = await import_session(host.ledger, exported, cwd)
    _warn_of_lack(exported)
    if as_json:
        print(json.dumps({**describe_session(record), "new": is_new}, indent=2))
        return
    state = f"Imported {record.head} entries" if is_new else "This session is here already"
    print(
        visible(f"{state}. Its folder is {record.options.cwd}, and its mode {record.options.mode}."),
        file=sys.stderr,
    )
    print(record.id)


def _warn_of_lack(exported: SessionExport) -> None:
    if names := missing_subagent_names(exported):
        warning = f"The export has these subagents' reports, but not their own work: {', '.join(names)}."
        print(visible(f"talaria: {warning}"), file=sys.stderr)


@contextmanager
def _opened(output: Path | None) -> Iterator[BinaryIO]:
    """A new file, which is removed unless all of it is written; or else standard output."""
    if output is None:
        yield sys.stdout.buffer
        return
    try:
        with ExitStack() as on_failure:
            with open(output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                on_failure.callback(output.unlink)
                yield file
                file.flush()
                durable_writes.sync_descriptor(file.fileno())  # the user may now delete the session
            durable_writes.sync(output.parent)
            on_failure.pop_all()
    except OSError as error:
        raise AgentError(f"Cannot write {output}: {error.strerror}. Choose another path.") from error


def _markdown(record: SessionRecord, history: History) -> Iterator[str]:
    options = record.options
    yield f"# {escape_markdown(record.title or 'Session')}\n\n"
    yield f"Session {record.id}, begun {local_time(record.created)} in {inline_code(options.cwd)}"
    yield f" with {inline_code(options.model or 'no model')}."
    narrator, is_speaking = Narrator(), False
    for stored in history.branch:
        for event in narrator.narrate(stored.entry, live=False):
            if isinstance(event, events.ModelText):
                yield "\n\n" * (not is_speaking) + event.text
            elif section := _section(event):
                yield f"\n\n{section}"
            is_speaking = isinstance(event, events.ModelText)


def _section(event: events.Event) -> str:
    match event:
        case events.UserText(parts):
            return f"## User\n\n{fenced(Prompt(parts=parts).text())}\n\n## Talaria"
        case events.DirectAnswer(text):
            return text
        case events.CallShown(_, card):
            diffs = [
                fenced(unified_diff(diff.old or "", diff.new or "", skipped=diff.skipped), "diff")
                for diff in card.diffs
            ]
            return "\n\n".join(
                [fenced(card.command, "sh") if card.command else inline_code(card.title), *diffs]
            )
        case events.CallEnded(result):
            text = result.text if result.display is None else result.display
            return fenced(text) if text else ""
        case events.PlanChanged(steps):
            return "\n".join(
                f"- [{'x' if s.status == 'completed' else ' '}] {inline_code(s.text)}" for s in steps
            )
        case events.Notice(_, title, detail):
            return f"*{title}.* {escape_markdown(detail)}".strip()
    return ""
