"""Reads a session's receipts, and verifies that its record is intact."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agent.base.errors import BadRequestError
from agent.host.host import Host
from agent.host.session_lookup import find_session
from sessions.ledger import hash_chain
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt, receipts_of
from sessions.reports.verify import (
    ChainProblem,
    SubagentVerifier,
    is_contained_in,
    problem_against_receipts,
    read_chain,
)

_SUMMARY_FIELDS = {"session", "turn", "started", "ended", "prompts", "outcome", "model", "usage", "hash"}


@dataclass(frozen=True)
class SavedReceipt:
    """A receipt that was exported to a file earlier."""

    path: Path
    fields: dict[str, Any]


async def read_receipts(host: Host, session_id: str) -> list[Receipt]:
    return receipts_of(session_id, await host.ledger.entries(session_id))


def summarise_receipt(receipt: Receipt) -> dict[str, object]:
    """The JSON form of a receipt in a list, where its calls and files are only counted."""
    counts = {"calls": len(receipt.calls()), "files": len(receipt.files)}
    return receipt.model_dump(include=_SUMMARY_FIELDS) | counts


async def chosen_receipts(host: Host, prefix: str, turn: int | None) -> list[Receipt]:
    """The receipts of the session whose id starts with `prefix`: all of them, or only that of `turn`."""
    record = await find_session(host.ledger, prefix)
    receipts = await read_receipts(host, record.id)
    if not turn:
        return receipts
    if turn > len(receipts):
        raise BadRequestError(f"There is no turn {turn}: this session has {len(receipts)} finished turns.")
    return [receipts[turn - 1]]


async def verify_session(
    host: Host, record: SessionRecord, saved: Sequence[SavedReceipt] = ()
) -> dict[str, Any]:
    """Report whether a session's record is intact, and agrees with the `saved` receipts."""
    rows, chain_problem = await read_chain(host.ledger, record.id)
    if not chain_problem:
        receipts = [Receipt.model_validate(receipt.fields) for receipt in saved]
        chain_problem = problem_against_receipts(rows, receipts)

    problem = str(chain_problem or "")
    if saved and not chain_problem:
        current = receipts_of(record.id, [hash_chain.parse_row(record.id, row) for row in rows])
        for receipt in saved:
            problem = problem or _describe_edit(receipt, current)

    subagents = SubagentVerifier(host.ledger)
    problem = problem or await subagents.first_problem(record, rows)
    return {
        "session": record.id,
        "intact": not problem,
        "problem": problem or None,
        "fault": _without_detail(chain_problem) if chain_problem else None,
        "entries": len(rows),
        "hash": rows[-1].hash if rows else "",
        "absent_subagents": subagents.absent,
    }


def _without_detail(problem: ChainProblem) -> dict[str, object]:
    return {key: value for key, value in asdict(problem).items() if key != "detail"}


def _describe_edit(saved: SavedReceipt, current: list[Receipt]) -> str:
    """Say where a saved receipt differs from the ledger's, or return "" if they agree.

    The hashes have been checked already, so any difference means that the file was edited.
    """
    original = next((receipt for receipt in current if receipt.hash == saved.fields["hash"]), None)
    wrong_field = _first_wrong_field(saved.fields, original) if original else "hash"
    if wrong_field is None:
        return ""
    turn = saved.fields["turn"]
    return f"The receipt of turn {turn} in {saved.path} was edited: it is wrong in {wrong_field!r}."


def _first_wrong_field(fields: dict[str, Any], original: Receipt) -> str | None:
    expected = original.model_dump(mode="json")
    for key, value in fields.items():
        # A fork's receipts differ from its parent's in the session's id alone.
        if key != "session" and not is_contained_in(value, expected.get(key)):
            return key
    # Among the files a missing key means "none", so they must be equal and not merely contained.
    if Receipt.model_validate(fields).files != original.files:
        return "files"
    return None
