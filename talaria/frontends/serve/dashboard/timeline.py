"""The dashboard's API for the latest finished turns, of one session or of all."""

from contextlib import suppress
from typing import Any

from agent.host.session_lookup import find_session
from agent.services.queries.receipts import summarise_receipt
from sessions.ledger.errors import DamagedEntryError
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt
from talaria.frontends.serve.dashboard.parameters import TimelineQuery
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader

_MAX_LISTED_CALLS = 8  # The turn's whole receipt has them all.
_MAX_TEXT_CHARS = 300

TurnRow = dict[str, Any]


class TimelineApi:
    def __init__(self, reader: ReceiptReader) -> None:
        self._reader = reader
        # The rows that the last request read, by the session's id, its head hash and the limit.
        self._cache: dict[tuple[str, str, int], list[TurnRow]] = {}

    async def list_latest_turns(self, query: TimelineQuery) -> list[TurnRow]:
        """List the turns that ended last, newest first, reading only sessions that could hold one of them."""
        host = self._reader.host
        records = (
            [await find_session(host.ledger, query.session)] if query.session else await host.ledger.recent()
        )

        turns: list[TurnRow] = []
        new_cache = {}
        for record in records:  # The most recently updated session comes first.
            if len(turns) == query.limit and record.updated < turns[-1]["ended"]:
                break
            key = (record.id, record.head_hash, query.limit)
            rows = self._cache[key] if key in self._cache else await self._read_turns(record, query.limit)
            new_cache[key] = rows

            turns += [row | {"title": record.title} for row in rows]
            turns = sorted(turns, key=lambda turn: turn["ended"], reverse=True)[: query.limit]
        self._cache = new_cache
        return turns

    async def _read_turns(self, record: SessionRecord, limit: int) -> list[TurnRow]:
        """Return the rows of a session's last `limit` turns, or one row which says that it is unreadable."""
        with suppress(DamagedEntryError):
            return await self._reader.summarise(
                record, lambda receipts: list(map(_turn_row, receipts[-limit:]))
            )
        return [{"session": record.id, "ended": record.updated, "is_unreadable": True}]


def _turn_row(receipt: Receipt) -> TurnRow:
    """Summarise a turn for the timeline, with the start of its prompts and its first tool calls."""
    calls = []
    for call in receipt.calls()[:_MAX_LISTED_CALLS]:
        approver = call.approval.by if call.approval else None
        calls.append({"title": call.title[:_MAX_TEXT_CHARS], "status": call.status, "by": approver})

    return summarise_receipt(receipt) | {
        "prompts": [_shorten(prompt) for prompt in receipt.prompts],
        "detail": receipt.detail,
        "first_calls": calls,
        "is_priced": receipt.is_priced(),
    }


def _shorten(text: str) -> str:
    return f"{text[:_MAX_TEXT_CHARS]}…" if len(text) > _MAX_TEXT_CHARS else text
