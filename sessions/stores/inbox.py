"""The inbox: what webhooks have brought, kept until a rule has made a job of it, and for a while after."""

import json
import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from sessions.ledger import hash_chain
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import StoredModel
from sessions.stores.jobs import UNFINISHED, JobSpec, insert_job

S = TypeVar("S", bound=StoredModel)
InboxState = Literal["new", "triage", "job", "ignored", "failed"]
Refusal = Literal["replay", "too_fast", "full"]

KEYS_KEPT = 100_000  # for each route, and far longer than its items

_SELECT = "SELECT inbox.id, route, received, inbox.state, job, outcome FROM inbox"


class InboxContent(StoredModel):
    """This is a file format, like an entry. All of it comes from outside."""

    event: str = ""
    payload: Any = None


class InboxOutcome(StoredModel):
    """This is a file format too."""

    rule: str | None = None
    reason: str = ""
    offered: tuple[str, ...] = ()  # the rules that triage may choose from
    triage: str | None = None  # its job


@dataclass(frozen=True)
class InboxItem:
    id: str
    route: str
    received: str
    state: InboxState
    job: str | None
    outcome: InboxOutcome


class UnknownItemError(LedgerError):
    def __init__(self, item_id: str) -> None:
        super().__init__(f"Item not found: {item_id[:100]!a}. `talaria inbox list` shows the stored ones.")


class InboxStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def add(
        self, route: str, keys: Sequence[str], content: InboxContent, *, per_minute: int, keep: int
    ) -> InboxItem | Refusal:
        """It is a replay if any of `keys` has been seen. What is refused does not count for the rate.

        Only the first key need be signed. It is remembered of a replay too, which may come back without
        the others.
        """

        def transaction(db: sqlite3.Connection) -> InboxItem | Refusal:
            item = InboxItem(f"i{secrets.token_hex(5)}", route, hash_chain.now(), "new", None, InboxOutcome())
            if _is_replay(db, route, keys):
                return "replay"
            if refusal := _refusal(db, item, per_minute, keep):
                return refusal
            seen = [(route, key, item.received) for key in set(keys)]
            db.executemany("INSERT INTO inbox_seen (route, key, received) VALUES (?, ?, ?)", seen)
            db.execute(
                "INSERT INTO inbox (id, route, received, state, item, outcome) VALUES (?, ?, ?, ?, ?, ?)",
                (
                    item.id,
                    route,
                    item.received,
                    "new",
                    hash_chain.to_json(content),
                    hash_chain.to_json(item.outcome),
                ),
            )
            _trim(db, route, keep)
            return item

        return await self._database.write(transaction)

    async def recent(
        self, *, route: str | None = None, state: str | None = None, limit: int = -1
    ) -> list[InboxItem]:
        """Latest first."""
        conditions = "route = coalesce(?, route) AND state = coalesce(?, state) ORDER BY rowid DESC LIMIT ?"
        return await self._where(f"WHERE {conditions}", route and hash_chain.storable(route), state, limit)

    async def starting_with(self, prefix: str) -> list[InboxItem]:
        return await self._where(
            "WHERE id >= ?1 AND id < ?1 || char(1114111) LIMIT 10", hash_chain.storable(prefix)
        )

    async def unsorted(self, limit: int) -> list[InboxItem]:
        """The new items, and those whose triage has ended or been deleted. Earliest first."""
        return await self._where(
            "LEFT JOIN jobs ON jobs.id = job WHERE inbox.state IN ('new', 'triage') "
            "AND coalesce(jobs.state, '') NOT IN (?, ?, ?) ORDER BY received LIMIT ?",
            *UNFINISHED,
            limit,
        )

    async def content(self, item_id: str) -> InboxContent | None:
        """None if it is damaged or gone."""
        query = "SELECT item FROM inbox WHERE id = ?"
        row = await self._database.read(lambda db: db.execute(query, (item_id,)).fetchone())
        return _parsed(InboxContent, row[0]) if row else None

    async def set_state(
        self, item: InboxItem, state: InboxState, outcome: InboxOutcome, spec: JobSpec | None = None
    ) -> bool:
        """With a job for `spec`, all or nothing. False if another process has moved the item since."""

        def transaction(db: sqlite3.Connection) -> bool:
            query = "SELECT 1 FROM inbox WHERE id = ? AND state = ? AND job IS ?"
            if not db.execute(query, (item.id, item.state, item.job)).fetchone():
                return False
            job = insert_job(db, spec, f"inbox:{item.id}").id if spec else None
            query = "UPDATE inbox SET state = ?, job = ?, outcome = ? WHERE id = ?"
            db.execute(query, (state, job, hash_chain.to_json(outcome), item.id))
            return True

        return await self._database.write(transaction)

    async def _where(self, clauses: str, *values: object) -> list[InboxItem]:
        query = f"{_SELECT} {clauses}"
        return await self._database.read(lambda db: [_item(row) for row in db.execute(query, values)])


def _is_replay(db: sqlite3.Connection, route: str, keys: Sequence[str]) -> bool:
    query = "SELECT received FROM inbox_seen WHERE route = ? AND key = ?"
    for key in keys:
        if first := db.execute(query, (route, key)).fetchone():
            query = "INSERT OR IGNORE INTO inbox_seen (route, key, received) VALUES (?, ?, ?)"
            db.execute(query, (route, keys[0], first[0]))
            return True
    return False


def _refusal(db: sqlite3.Connection, item: InboxItem, per_minute: int, keep: int) -> Refusal | None:
    since = (datetime.fromisoformat(item.received) - timedelta(minutes=1)).isoformat(timespec="microseconds")
    query = "SELECT count(DISTINCT received) FROM inbox_seen WHERE route = ? AND received BETWEEN ? AND ?"
    if db.execute(query, (item.route, since, item.received)).fetchone()[0] >= per_minute:
        return "too_fast"
    query = "SELECT count(*) FROM inbox WHERE route = ? AND state IN ('new', 'triage')"
    return "full" if db.execute(query, (item.route,)).fetchone()[0] >= keep else None


def _trim(db: sqlite3.Connection, route: str, keep: int) -> None:
    for state in ("job", "ignored", "failed"):  # apart, so that no flood of one kind pushes out a failure
        oldest = "SELECT id FROM inbox WHERE route = ? AND state = ? ORDER BY received DESC LIMIT -1 OFFSET ?"
        db.execute(f"DELETE FROM inbox WHERE id IN ({oldest})", (route, state, keep))
    if (
        db.execute("SELECT count(*) FROM inbox_seen WHERE route = ?", (route,)).fetchone()[0]
        > KEYS_KEPT * 1.1
    ):
        oldest = "SELECT key FROM inbox_seen WHERE route = ?1 ORDER BY received DESC LIMIT -1 OFFSET ?2"
        db.execute(f"DELETE FROM inbox_seen WHERE route = ?1 AND key IN ({oldest})", (route, KEYS_KEPT))


def _item(row: tuple[Any, ...]) -> InboxItem:
    item_id, route, received, state, job, outcome = row
    return InboxItem(item_id, route, received, state, job, _parsed(InboxOutcome, outcome) or InboxOutcome())


def _parsed(shape: type[S], text: str) -> S | None:
    try:
        return shape.model_validate(json.loads(text))
    except ValueError:
        return None
