"""The latest finished turns, of one session or of all."""

from contextlib import suppress
from typing import Any

from agent.host.session_lookup import find_session
from agent.services.queries.receipts import summarise_receipt
from sessions.ledger.errors import DamagedEntryError
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt
from talaria.frontends.serve.dashboard.parameters import Turns
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader

_MOST_CALLS = 8  # a whole receipt has them all
_PROMPT_CHARS = 300

Moment = dict[str, Any]


class Timeline:
    def __init__(self, reader: ReceiptReader) -> None:
        self._reader = reader
        self._known: dict[tuple[str, str, int], list[Moment]] = {}  # what the last request needed

    async def latest(self, asked: Turns) -> list[Moment]:
        host, limit = self._reader.host, asked.limit
        records = [await find_session(host, asked.session)] if asked.session else await host.ledger.recent()
        moments, needed = list[Moment](), {}
        for record in records:
            if len(moments) == limit and record.updated < moments[-1]["ended"]:
                break
            key = (record.id, record.head_hash, limit)
            needed[key] = self._known[key] if key in self._known else await self._read(record, limit)
            moments += [each | {"title": record.title} for each in needed[key]]
            moments = sorted(moments, key=lambda each: each["ended"], reverse=True)[:limit]
        self._known = needed
        return moments

    async def _read(self, record: SessionRecord, limit: int) -> list[Moment]:
        with suppress(DamagedEntryError):
            return await self._reader.digest(record, lambda receipts: list(map(_moment, receipts[-limit:])))
        return [{"session": record.id, "ended": record.updated, "is_unreadable": True}]


def _moment(receipt: Receipt) -> Moment:
    calls = [
        {"title": call.title[:_PROMPT_CHARS], "status": call.status, "by": call.approval and call.approval.by}
        for call in receipt.calls()[:_MOST_CALLS]
    ]
    prompts = [prompt[:_PROMPT_CHARS] + "…" * (len(prompt) > _PROMPT_CHARS) for prompt in receipt.prompts]
    own = {
        "prompts": prompts,
        "detail": receipt.detail,
        "first_calls": calls,
        "is_priced": receipt.is_priced(),
    }
    return summarise_receipt(receipt) | own
