"""Stores what webhooks have brought, until a rule has made a job of it and for a while after."""

import json
import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeVar

from sessions.ledger import hash_chain
from sessions.ledger.errors import LedgerError
from sessions.ledger.hash_chain import storable
from sessions.ledger.ledger import ID_STARTS_WITH_SQL, Ledger
from sessions.ledger.values import StoredModel
from sessions.stores.jobs import UNFINISHED, JobSpec, insert_job

ModelT = TypeVar("ModelT", bound=StoredModel)
InboxState = Literal["new", "triage", "job", "ignored", "failed"]
Refusal = Literal["replay", "too_fast", "full"]

MAX_REMEMBERED_KEYS = 100_000  # Each route remembers this many delivery keys, far longer than its items.

_KEY_TRIM_THRESHOLD = 1.1  # Keys are trimmed once there are a tenth too many, and not at every delivery.
_SELECT_ITEMS = "SELECT inbox.id, route, received, inbox.state, job, outcome FROM inbox"


class InboxContent(StoredModel):
    """What a webhook sent, all of which is untrusted. This is a file format, like an entry."""

    event: str = ""
    payload: Any = None


class InboxOutcome(StoredModel):
    """What the rules made of an item. This is a file format too."""

    rule: str | None = None
    reason: str = ""
    offered: tuple[str, ...] = ()  # Triage may choose from these rules.
    triage: str | None = None  # This is the id of the job that does the triage.


@dataclass(frozen=True)
class InboxItem:
    """One webhook delivery, without its content."""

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
        """Store a delivery as a new item, or return why it is refused.

        It is a replay if any of `keys` has been seen on this route. The route takes `per_minute` deliveries,
        not counting refused ones, and keeps `keep` items of each kind: waiting, job, ignored and failed.
        """

        def transaction(db: sqlite3.Connection) -> InboxItem | Refusal:
            if _detect_and_record_replay(db, route, keys):
                return "replay"

            received = hash_chain.now()
            if _count_in_last_minute(db, route, received) >= per_minute:
                return "too_fast"
            if _count_waiting(db, route) >= keep:
                return "full"

            item = InboxItem(f"i{secrets.token_hex(5)}", route, received, "new", None, InboxOutcome())
            _insert_item(db, item, keys, content)
            _delete_old_items(db, route, keep)
            _forget_old_keys(db, route)
            return item

        return await self._database.write(transaction)

    async def recent(
        self, *, route: str | None = None, state: str | None = None, limit: int = -1
    ) -> list[InboxItem]:
        """List items, latest first."""
        query = f"""{_SELECT_ITEMS} WHERE route = coalesce(?, route) AND state = coalesce(?, state)
            ORDER BY rowid DESC LIMIT ?"""
        stored_route = None if route is None else storable(route)
        rows = await self._database.fetch_all(query, (stored_route, state, limit))
        return [_parse_item(row) for row in rows]

    async def starting_with(self, prefix: str) -> list[InboxItem]:
        """Return up to ten items whose ids start with `prefix`."""
        return await self._select_items(ID_STARTS_WITH_SQL, storable(prefix))

    async def unsorted(self, limit: int) -> list[InboxItem]:
        """List the new items, and those whose triage job has ended or been deleted, earliest first."""
        clauses = """LEFT JOIN jobs ON jobs.id = job WHERE inbox.state IN ('new', 'triage')
            AND coalesce(jobs.state, '') NOT IN (?, ?, ?) ORDER BY received LIMIT ?"""
        return await self._select_items(clauses, *UNFINISHED, limit)

    async def content(self, item_id: str) -> InboxContent | None:
        """Return what the webhook sent, or None if that is damaged or the item is gone."""
        row = await self._database.look_up("SELECT item FROM inbox WHERE id = ?", (item_id,))
        return _parse_unless_damaged(InboxContent, row[0]) if row else None

    async def set_state(
        self, item: InboxItem, state: InboxState, outcome: InboxOutcome, spec: JobSpec | None = None
    ) -> bool:
        """Store the item's new state and outcome, and create a job for `spec`, all or nothing.

        Return False, and do nothing, if another process has changed the item since it was read.
        """

        def transaction(db: sqlite3.Connection) -> bool:
            query = "SELECT 1 FROM inbox WHERE id = ? AND state = ? AND job IS ?"
            if not db.execute(query, (item.id, item.state, item.job)).fetchone():
                return False

            job_id = insert_job(db, spec, f"inbox:{item.id}").id if spec else None
            statement = "UPDATE inbox SET state = ?, job = ?, outcome = ? WHERE id = ?"
            db.execute(statement, (state, job_id, hash_chain.to_json(outcome), item.id))
            return True

        return await self._database.write(transaction)

    async def _select_items(self, clauses: str, *parameters: object) -> list[InboxItem]:
        query = f"{_SELECT_ITEMS} {clauses}"
        return await self._database.read(
            lambda db: [_parse_item(row) for row in db.execute(query, parameters)]
        )


def _detect_and_record_replay(db: sqlite3.Connection, route: str, keys: Sequence[str]) -> bool:
    """Return whether any of a delivery's `keys` has been seen on this route.

    If so, the first key is remembered too. Only that one need be signed, so the replay could come back
    without the others.
    """
    query = "SELECT received FROM inbox_seen WHERE route = ? AND key = ?"
    for key in keys:
        seen = db.execute(query, (route, key)).fetchone()
        if seen:
            statement = "INSERT OR IGNORE INTO inbox_seen (route, key, received) VALUES (?, ?, ?)"
            db.execute(statement, (route, keys[0], seen[0]))
            return True
    return False


def _count_in_last_minute(db: sqlite3.Connection, route: str, now: str) -> int:
    """Count the deliveries that the route accepted in the minute before `now`."""
    minute_ago = (datetime.fromisoformat(now) - timedelta(minutes=1)).isoformat(timespec="microseconds")
    query = "SELECT count(DISTINCT received) FROM inbox_seen WHERE route = ? AND received BETWEEN ? AND ?"
    return int(db.execute(query, (route, minute_ago, now)).fetchone()[0])


def _count_waiting(db: sqlite3.Connection, route: str) -> int:
    query = "SELECT count(*) FROM inbox WHERE route = ? AND state IN ('new', 'triage')"
    return int(db.execute(query, (route,)).fetchone()[0])


def _insert_item(db: sqlite3.Connection, item: InboxItem, keys: Sequence[str], content: InboxContent) -> None:
    """Store the item, and remember its `keys` so that a replay of it is recognized."""
    seen_rows = [(item.route, key, item.received) for key in set(keys)]
    db.executemany("INSERT INTO inbox_seen (route, key, received) VALUES (?, ?, ?)", seen_rows)

    content_json = hash_chain.to_json(content)
    outcome_json = hash_chain.to_json(item.outcome)
    db.execute(
        "INSERT INTO inbox (id, route, received, state, item, outcome) VALUES (?, ?, ?, ?, ?, ?)",
        (item.id, item.route, item.received, item.state, content_json, outcome_json),
    )


def _delete_old_items(db: sqlite3.Connection, route: str, keep: int) -> None:
    """Keep the newest `keep` items in each final state, so that no flood of one kind pushes out a failure."""
    oldest = "SELECT id FROM inbox WHERE route = ? AND state = ? ORDER BY received DESC LIMIT -1 OFFSET ?"
    for state in ("job", "ignored", "failed"):
        db.execute(f"DELETE FROM inbox WHERE id IN ({oldest})", (route, state, keep))


def _forget_old_keys(db: sqlite3.Connection, route: str) -> None:
    (key_count,) = db.execute("SELECT count(*) FROM inbox_seen WHERE route = ?", (route,)).fetchone()
    if key_count > MAX_REMEMBERED_KEYS * _KEY_TRIM_THRESHOLD:
        oldest = "SELECT key FROM inbox_seen WHERE route = ?1 ORDER BY received DESC LIMIT -1 OFFSET ?2"
        statement = f"DELETE FROM inbox_seen WHERE route = ?1 AND key IN ({oldest})"
        db.execute(statement, (route, MAX_REMEMBERED_KEYS))


def _parse_item(row: tuple[Any, ...]) -> InboxItem:
    item_id, route, received, state, job_id, outcome_json = row
    outcome = _parse_unless_damaged(InboxOutcome, outcome_json) or InboxOutcome()
    return InboxItem(item_id, route, received, state, job_id, outcome)


def _parse_unless_damaged(model: type[ModelT], text: str) -> ModelT | None:
    try:
        return model.model_validate(json.loads(text))
    except ValueError:
        return None
