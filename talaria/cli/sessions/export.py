"""Exports sessions to files, and imports them."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from agent.base.errors import AgentError
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.services.queries.sessions import describe_session, read_history
from agent.services.trajectories import Form, trajectory
from agent.transcript.visible_text import visible
from sessions.reports.export import (
    SessionExport,
    export_session,
    import_session,
    missing_subagent_names,
    read_export,
)
from talaria.cli.sessions.markdown import session_as_markdown
from talaria.terminal.output import escape_controls, print_json, print_status, print_warning
from talaria.terminal.user_input import read_text
from tools.base import durable_writes


async def export(host: Host, prefix: str, output: Path | None, *, as_json: bool) -> None:
    """Write one session as JSON or Markdown, to `output` or else to standard output."""
    record = await find_session(host.ledger, prefix)
    if as_json:
        exported = await export_session(host.ledger, record.id)
        _warn_of_missing_subagents(exported)
        text = json.dumps(exported.model_dump(mode="json"), indent=1)
    else:
        history = await read_history(host, record.id)
        text = escape_controls(session_as_markdown(record, history))

    with _open_output(output) as file:
        file.write(f"{text}\n".encode(errors="replace"))


async def export_trajectories(host: Host, prefixes: list[str], output: Path | None, form: Form) -> None:
    """Write each session as one line of JSON, with its secrets masked."""
    session_ids = [(await find_session(host.ledger, prefix)).id for prefix in prefixes]
    # Stored keys can be masked only once they have been loaded.
    for warning in await asyncio.to_thread(host.credentials.load_all):
        print_warning(warning)

    with _open_output(output) as file:
        for session_id in dict.fromkeys(session_ids):
            line = json.dumps(await trajectory(host, session_id, form))
            file.write(f"{line}\n".encode())


async def import_from_file(host: Host, path: Path, cwd: str | None, *, as_json: bool) -> None:
    """Import a JSON export, and print the session's id. `cwd` moves the session to that folder."""
    try:
        exported = read_export(read_text(path))
    except ValueError as error:
        raise AgentError(visible(f"{path} was not imported. {error}")) from error
    record, is_new = await import_session(host.ledger, exported, cwd)
    _warn_of_missing_subagents(exported)

    if as_json:
        print_json({**describe_session(record), "new": is_new})
        return
    outcome = f"Imported {record.head} entries" if is_new else "This session is here already"
    print_status(f"{outcome}. Its folder is {record.options.cwd}, and its mode {record.options.mode}.")
    print(record.id)


def _warn_of_missing_subagents(exported: SessionExport) -> None:
    if names := missing_subagent_names(exported):
        print_warning(f"The export has these subagents' reports, but not their own work: {', '.join(names)}.")


@contextmanager
def _open_output(output: Path | None) -> Iterator[BinaryIO]:
    """Open a new private file, or else standard output. The file is removed unless all of it is written."""
    if output is None:
        yield sys.stdout.buffer
        return
    try:
        with ExitStack() as on_failure:
            with open(output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                on_failure.callback(output.unlink)
                yield file
                # The export must be on the disk, because the user may delete the session next.
                file.flush()
                durable_writes.sync_descriptor(file.fileno())
            durable_writes.sync(output.parent)
            on_failure.pop_all()
    except OSError as error:
        raise AgentError(f"Cannot write {output}: {error.strerror}. Choose another path.") from error
