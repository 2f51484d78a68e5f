"""Prints what each turn did, and whether that record is intact."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.base.errors import AgentError
from agent.commands.receipt import describe_receipt
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.services.queries.receipts import (
    SavedReceipt,
    chosen_receipts,
    summarise_receipt,
    verify_session,
)
from agent.transcript.visible_text import visible
from sessions.ledger import hash_chain
from sessions.ledger.errors import DamagedEntryError
from sessions.reports.receipts import Receipt, receipts_of
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import local_time, print_json, print_status, print_warning
from talaria.terminal.user_input import read_text

_MAX_PROMPT_CHARS = 50
_MAX_SCANNED_PROMPT_CHARS = 1_000
_SESSION_ID_CHARS = 36


def receipts_unless_damaged(session_id: str, rows: list[hash_chain.EntryRow]) -> list[Receipt]:
    """A session's receipts, or none if it is damaged, so that one session does not stop a whole list."""
    try:
        return receipts_of(session_id, hash_chain.parse_rows(session_id, rows))
    except DamagedEntryError as error:
        print_warning(f"left out: {error}")
        return []


async def list_receipts(host: Host, prefix: str | None, limit: int | None, *, as_json: bool) -> None:
    receipts = await _latest_receipts(host, prefix, limit)
    if as_json:
        print_json([summarise_receipt(receipt) for receipt in receipts])
        return

    for receipt in receipts:
        print(_receipt_line(receipt))
    if not receipts:
        print_status("There are no receipts yet.")


async def _latest_receipts(host: Host, prefix: str | None, limit: int | None) -> list[Receipt]:
    """The last `limit` receipts of the session that `prefix` names, or of all sessions, oldest first."""
    records = [await find_session(host.ledger, prefix)] if prefix else await host.ledger.recent()
    receipts: list[Receipt] = []
    async for record, rows in host.ledger.entry_rows_of_many(records):
        if limit and len(receipts) == limit and record.updated < receipts[0].ended:
            break  # Sessions come latest first, so the rest have only older turns.
        if prefix:
            receipts += receipts_of(record.id, hash_chain.parse_rows(record.id, rows))
        else:
            receipts += receipts_unless_damaged(record.id, rows)
        receipts.sort(key=lambda receipt: receipt.ended)
        if limit:
            receipts = receipts[-limit:]
    return receipts


def _receipt_line(receipt: Receipt) -> str:
    turn = f"{receipt.session[:8]} {receipt.turn:>3}  {local_time(receipt.started)}  {receipt.hash[:12]}"
    counts = f"calls {len(receipt.calls()):<3} files {len(receipt.files):<3}"
    words = " ".join(receipt.prompts)[:_MAX_SCANNED_PROMPT_CHARS].split()
    prompt = " ".join(words)[:_MAX_PROMPT_CHARS]
    return visible(f"{turn}  {receipt.outcome:<11} {counts}  {prompt}")


async def show_receipts(host: Host, prefix: str, turn: int | None, *, as_json: bool) -> None:
    receipts = await chosen_receipts(host, prefix, turn)
    if as_json:
        dumped = [receipt.model_dump() for receipt in receipts]
        print_json(dumped[0] if turn else dumped)
    elif receipts:
        print(visible("\n\n---\n\n".join(map(describe_receipt, receipts))))
    else:
        print_status("No turn of this session has finished yet.")


async def verify_receipts(host: Host, prefix: str, against: list[Path], *, as_json: bool) -> int:
    """Verify a session, and compare it with the receipts in the files `against`. Returns the exit code."""
    record = await find_session(host.ledger, prefix)
    saved: list[SavedReceipt] = []
    for path in against:
        saved += _read_saved_receipts(path)

    report = await verify_session(host, record, saved)
    if as_json:
        print_json(report)
    else:
        print(visible(_describe_verification(report, saved)))
    return FAILED if report["problem"] else DONE


def _describe_verification(report: dict[str, Any], saved: list[SavedReceipt]) -> str:
    """Put the report of `verify_session` into sentences."""
    notes = ""
    other_ids = {receipt.fields["session"] for receipt in saved} - {report["session"]}
    if other_ids:
        notes += f" The receipts say that they are of another session, {min(other_ids)[:_SESSION_ID_CHARS]}."
    if absent := ", ".join(report["absent_subagents"]):
        notes += f" It was copied without the work of these subagents, which is not checked: {absent}."

    session = f"Session {report['session'][:8]}"
    if report["problem"]:
        return f"{session} does not verify. {report['problem']}{notes}"
    matching = f", and they match the receipts given ({len(saved)})" if saved else ""
    intact = f"all {report['entries']} entries are intact{matching}"
    return f"{session}: {intact}.{notes}\nLast hash: {report['hash']}"


def _read_saved_receipts(path: Path) -> list[SavedReceipt]:
    """Read a JSON file that holds one receipt or a list of them. Raises if it holds anything else."""
    try:
        value = json.loads(read_text(path))
        receipts: list[Any] = value if isinstance(value, list) and value else [value]
        for fields in receipts:
            Receipt.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"])) or "the file"
        cause = f"{location}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    else:
        return [SavedReceipt(path, fields) for fields in receipts]
    raise AgentError(f"{path} is not what `talaria receipts show SESSION --json` writes ({cause}).")
