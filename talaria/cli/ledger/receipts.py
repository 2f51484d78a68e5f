"""`talaria receipts`: what each turn did, and whether that record is intact."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent.base.errors import AgentError, BadRequestError
from agent.commands.receipt import describe_receipt
from agent.host.host import Host
from agent.host.session_lookup import find_session
from sessions.ledger import hash_chain
from sessions.ledger.errors import DamagedEntryError
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt, receipts_of
from sessions.reports.verify import (
    ChainProblem,
    SubagentVerifier,
    is_contained_in,
    problem_against_receipts,
    read_chain,
)
from talaria.cli.ledger.sessions import local_time, read_text
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import visible

_LISTED = {"session", "turn", "started", "ended", "prompts", "outcome", "model", "usage", "hash"}


async def read_receipts(host: Host, session_id: str) -> list[Receipt]:
    return receipts_of(session_id, await host.ledger.entries(session_id))


def receipts_unless_damaged(session_id: str, rows: list[hash_chain.EntryRow]) -> list[Receipt]:
    """Return the session's receipts. If it is damaged, say so and return none, so that a listing goes on."""
    try:
        return receipts_of(session_id, hash_chain.parse_rows(session_id, rows))
    except DamagedEntryError as error:
        print(f"talaria: left out: {error}", file=sys.stderr)
        return []


async def latest_receipts(host: Host, prefix: str | None, limit: int | None) -> list[Receipt]:
    """Of one session or of all, oldest first."""
    records = [await find_session(host, prefix)] if prefix else await host.ledger.recent()
    receipts: list[Receipt] = []
    async for record, rows in host.ledger.entry_rows_of_many(records):
        if limit and len(receipts) == limit and record.updated < receipts[0].ended:
            break
        if prefix:
            receipts += receipts_of(record.id, hash_chain.parse_rows(record.id, rows))
        else:
            receipts += receipts_unless_damaged(record.id, rows)
        receipts = sorted(receipts, key=lambda receipt: receipt.ended)
        receipts = receipts[-limit:] if limit else receipts
    return receipts


def summarise_receipt(receipt: Receipt) -> dict[str, object]:
    return receipt.model_dump(include=_LISTED) | {"calls": len(receipt.calls()), "files": len(receipt.files)}


async def list_receipts(host: Host, prefix: str | None, limit: int | None, *, as_json: bool) -> None:
    receipts = await latest_receipts(host, prefix, limit)
    if as_json:
        print(json.dumps(list(map(summarise_receipt, receipts)), indent=2))
        return
    for r in receipts:
        place = f"{r.session[:8]} {r.turn:>3}  {local_time(r.started)}  {r.hash[:12]}"
        prompt = " ".join(" ".join(r.prompts)[:1_000].split())[:50]
        print(
            visible(f"{place}  {r.outcome:<11} calls {len(r.calls()):<3} files {len(r.files):<3}  {prompt}")
        )
    if not receipts:
        print("There are no receipts yet.", file=sys.stderr)


async def chosen_receipts(host: Host, prefix: str, turn: int | None) -> list[Receipt]:
    receipts = await read_receipts(host, (await find_session(host, prefix)).id)
    if turn and turn > len(receipts):
        raise BadRequestError(f"There is no turn {turn}: this session has {len(receipts)} finished turns.")
    return [receipts[turn - 1]] if turn else receipts


async def show_receipts(host: Host, prefix: str, turn: int | None, *, as_json: bool) -> None:
    receipts = await chosen_receipts(host, prefix, turn)
    if as_json:
        dumped = [receipt.model_dump() for receipt in receipts]
        print(json.dumps(dumped[0] if turn else dumped, indent=2))
    elif receipts:
        print(visible("\n\n---\n\n".join(map(describe_receipt, receipts))))
    else:
        print("No turn of this session has finished yet.", file=sys.stderr)


async def verdict_on(
    host: Host, record: SessionRecord, kept: Sequence[tuple[Path, dict[str, Any]]] = ()
) -> dict[str, Any]:
    """Whether a session's record is intact, and agrees with the receipts that were `kept` in files."""
    rows, fault = await read_chain(host.ledger, record.id)
    fault = fault or problem_against_receipts(rows, [Receipt.model_validate(given) for _, given in kept])
    problem = str(fault or "")
    if kept and not fault:
        current = receipts_of(record.id, [hash_chain.parse_row(record.id, row) for row in rows])
        problem = next(filter(None, (_disagreement(path, given, current) for path, given in kept)), "")
    subagents = SubagentVerifier(host.ledger)
    problem = problem or await subagents.first_problem(record, rows)
    return _verdict(record.id, problem, fault) | {
        "entries": len(rows),
        "hash": rows[-1].hash if rows else "",
        "absent_subagents": subagents.absent,
    }


async def verify_receipts(host: Host, prefix: str, against: list[Path], *, as_json: bool) -> int:
    record = await find_session(host, prefix)
    kept = [(path, given) for path in against for given in _read_kept(path)]
    verdict = await verdict_on(host, record, kept)
    problem, others = verdict["problem"], {given["session"] for _, given in kept} - {record.id}
    aside = f" The receipts say that they are of another session, {min(others)[:36]}." if others else ""
    if absent := ", ".join(verdict["absent_subagents"]):
        aside += f" It was copied without the work of these subagents, which is not checked: {absent}."
    if as_json:
        print(json.dumps(verdict, indent=2))
    elif problem:
        print(visible(f"Session {record.id[:8]} does not verify. {problem}{aside}"))
    else:
        matching = f", and they match the receipts given ({len(kept)})" if kept else ""
        intact = f"all {verdict['entries']} entries are intact{matching}"
        print(f"Session {record.id[:8]}: {intact}.{visible(aside)}\nLast hash: {verdict['hash']}")
    return FAILED if problem else DONE


def _verdict(session_id: str, problem: str, fault: ChainProblem | None) -> dict[str, object]:
    named = {key: value for key, value in asdict(fault).items() if key != "detail"} if fault else None
    return {"session": session_id, "intact": not problem, "problem": problem or None, "fault": named}


def _read_kept(path: Path) -> list[dict[str, Any]]:
    try:
        value = json.loads(read_text(path))
        given: list[Any] = value if isinstance(value, list) and value else [value]
        for each in given:
            Receipt.model_validate(each)
    except ValidationError as error:
        cause = f"{'.'.join(map(str, error.errors()[0]['loc'])) or 'the file'}: {error.errors()[0]['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    else:
        return given
    raise AgentError(f"{path} is not what `talaria receipts show SESSION --json` writes ({cause}).")


def _disagreement(path: Path, given: dict[str, Any], current: list[Receipt]) -> str:
    """The hashes agree by now, so any difference is the file's. A fork differs in its id alone."""
    twin = next((receipt for receipt in current if receipt.hash == given["hash"]), None)
    said = twin.model_dump(mode="json") if twin else {}
    keys = [key for key in given if key != "session" and not is_contained_in(given[key], said.get(key))]
    if twin and Receipt.model_validate(given).files != twin.files:  # here a missing key means "none"
        keys.append("files")
    if not keys:
        return ""
    wrong = keys[0] if twin else "hash"
    return f"The receipt of turn {given['turn']} in {path} was edited: it is wrong in {wrong!r}."
