"""`talaria sessions`: what is in the ledger."""

import json
import sys
from datetime import datetime
from pathlib import Path

from agent.base.errors import AgentError
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.subagents.replay import replay_events
from agent.transcript.history import History
from sessions.ledger.ledger import SessionRecord
from sessions.reports.search import SearchMatch, search
from talaria.terminal.output import Printer, visible
from tools.base.encoding_detection import decode_text


async def read_history(host: Host, session_id: str) -> History:
    history = History()
    for stored in await host.ledger.entries(session_id):
        history.add(stored)
    return history


def describe_session(record: SessionRecord) -> dict[str, object]:
    return {
        "id": record.id,
        "title": record.title,
        "cwd": record.options.cwd,
        "model": record.options.model,
        "mode": record.options.mode,
        "created": record.created,
        "updated": record.updated,
    }


def read_text(path: Path) -> str:
    """A file that the user names, however it was saved. A lone - is standard input."""
    try:
        text = decode_text(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except OSError as error:
        raise AgentError(f"Cannot read {path}: {error.strerror}.") from error
    if text is None:
        raise AgentError(f"{path} is not a text file.")
    return text


def local_time(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M")


async def list_sessions(host: Host, cwd: Path | None, limit: int | None, *, as_json: bool) -> None:
    records = await host.ledger.recent(cwd=str(cwd) if cwd else None, limit=limit or -1)
    if as_json:
        print(json.dumps(list(map(describe_session, records)), indent=2))
    elif not records:
        print("There are no sessions yet.", file=sys.stderr)
    else:
        print(*map(_line, records), sep="\n")


async def find_matches(
    host: Host, words: str, cwd: Path | None, limit: int
) -> list[tuple[SessionRecord, SearchMatch]]:
    matches = await search(host.ledger.database, words, cwd=str(cwd) if cwd else None, limit=limit)
    return [(await host.ledger.get(match.session), match) for match in matches]


async def search_sessions(host: Host, words: str, cwd: Path | None, limit: int, *, as_json: bool) -> None:
    found = await find_matches(host, words, cwd, limit)
    if as_json:
        rows = [describe_session(r) | {"seq": m.seq, "kind": m.kind, "excerpt": m.excerpt} for r, m in found]
        print(json.dumps(rows, indent=2))
    elif not found:
        print("No session has all of these words.", file=sys.stderr)
    else:
        print(*(f"{_line(record)}\n    {visible(match.excerpt)}" for record, match in found), sep="\n")


async def delete_sessions(host: Host, prefixes: list[str], *, as_json: bool) -> None:
    await _delete(host, [await find_session(host, prefix) for prefix in prefixes], False, as_json)


async def prune_sessions(host: Host, before: str, *, dry_run: bool, as_json: bool) -> None:
    await _delete(host, await host.ledger.idle_since(before), dry_run, as_json)


async def _delete(host: Host, records: list[SessionRecord], dry_run: bool, as_json: bool) -> None:
    if not dry_run:
        await host.delete(*(record.id for record in records))
    if as_json:
        print(json.dumps(list(map(describe_session, records)), indent=2))
        return
    for record in records:
        print(_line(record))
    verb = "Would delete" if dry_run else "Deleted"
    print(f"{verb} {len(records)} session{'s' * (len(records) != 1)}.", file=sys.stderr)


def _line(record: SessionRecord) -> str:
    title = record.title or "(no prompt yet)"
    return visible(f"{record.id[:8]}  {local_time(record.updated)}  {title}  ({record.options.cwd})")


async def show_session(host: Host, prefix: str, *, as_json: bool) -> None:
    record = await find_session(host, prefix)
    history = await read_history(host, record.id)
    if as_json:
        entries = [{"seq": s.seq, "time": s.time, **s.entry.model_dump()} for s in history.branch]
        print(json.dumps({**describe_session(record), "entries": entries}, indent=2))
        return
    printer = Printer(sys.stdout)
    printer.line(record.title or "(no prompt yet)", "bold")
    printer.line(f"{record.id}  {record.options.model}  {record.options.mode}  {record.options.cwd}", "dim")
    async for event in replay_events(host.ledger, history.branch, record.id, {}):
        printer.show(event)
    printer.end_line()
