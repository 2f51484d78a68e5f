"""The sessions in one ledger file."""

import sqlite3
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sessions.ledger import hash_chain
from sessions.ledger.database import Database
from sessions.ledger.deletion import delete_sessions
from sessions.ledger.errors import LedgerError, UnknownSessionError
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.process_liveness import ProcessLiveness
from sessions.ledger.turn_queue import TurnQueue
from sessions.ledger.values import Options

_SELECT = "SELECT id, options, title, created, updated, head, head_hash, imported FROM sessions"
PARENT_ID_SQL = "CASE WHEN json_valid(options) THEN json_extract(options, '$.parent') END"


@dataclass(frozen=True)
class SessionRecord:
    id: str
    options: Options
    title: str | None
    created: str
    updated: str
    head: int
    head_hash: str
    imported: int  # this many entries were written elsewhere, and give no rights here


class Ledger:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        # Only SQLite may open these, or the files whose names extend theirs: closing one drops its locks.
        self.own_paths = (path, path.parent / "ledger.alive")
        self.liveness = ProcessLiveness(self.own_paths[1])

    async def create(self, options: Options) -> SessionRecord:
        return await self.database.write(lambda db: select_session(db, insert_session(db, options)))

    async def get(self, session_id: str) -> SessionRecord:
        return await self.database.read(lambda db: select_session(db, session_id))

    async def recent(
        self,
        *,
        cwd: str | None = None,
        before: tuple[str, str] | None = None,
        limit: int = -1,
        with_children: bool = False,
    ) -> list[SessionRecord]:
        """Sessions, latest first. `before` is the (updated, id) at which an earlier page ended."""
        conditions, values = ["1" if with_children else f"{PARENT_ID_SQL} IS NULL"], list[object]()
        if cwd is not None:
            conditions.append("cwd = ?")
            values.append(hash_chain.storable(cwd))
        if before is not None:
            conditions.append("(updated, id) < (?, ?)")
            values.extend(before)
        query = f"{_SELECT} WHERE {' AND '.join(conditions)} ORDER BY updated DESC, id DESC LIMIT ?"
        return await self.database.read(
            lambda db: [_record(*row) for row in db.execute(query, (*values, limit))]
        )

    async def ids_starting_with(self, prefix: str) -> list[str]:
        query = "SELECT id FROM sessions WHERE id >= ?1 AND id < ?1 || char(1114111) LIMIT 10"
        return await self.database.read(
            lambda db: [row[0] for row in db.execute(query, (hash_chain.storable(prefix),))]
        )

    async def entries(self, session_id: str, *, after: int = 0) -> list[StoredEntry]:
        """Entries on every branch, in the order they were written."""
        return await self.database.read(
            lambda db: [
                hash_chain.parse_row(session_id, row) for row in hash_chain.select_rows(db, session_id, after)
            ]
        )

    async def set_options(self, session_id: str, options: Options) -> None:
        query = "UPDATE sessions SET cwd = ?, options = ? WHERE id = ?"
        await self._update(
            query, hash_chain.storable(options.cwd), hash_chain.to_json(options), session_id=session_id
        )

    async def set_title(self, session_id: str, title: str) -> None:
        query = "UPDATE sessions SET title = ? WHERE id = ?"
        await self._update(query, hash_chain.storable(title), session_id=session_id)

    async def fork(self, session_id: str, options: Options) -> SessionRecord:
        """A new session with the same entries, up to the end of the last finished turn."""

        def transaction(db: sqlite3.Connection) -> SessionRecord:
            source, rows = select_session(db, session_id), hash_chain.select_rows(db, session_id)
            while rows and rows[-1].kind != "turn_ended":
                rows.pop()
            fork_id = insert_session(db, options, source.title)
            hash_chain.insert_rows(db, fork_id, rows)
            # What was allowed and changed in one folder says nothing about another.
            imported = source.imported if options.cwd == source.options.cwd else len(rows)
            query = "UPDATE sessions SET updated = created, imported = ? WHERE id = ?"
            db.execute(query, (min(imported, len(rows)), fork_id))
            return select_session(db, fork_id)

        return await self.database.write(transaction)

    async def idle_since(self, time: str) -> list[SessionRecord]:
        """Sessions last used before `time`, with no turn or job running or waiting."""

        def transaction(db: sqlite3.Connection) -> list[SessionRecord]:
            query = "SELECT session, owner FROM leases UNION SELECT session, owner FROM admissions"
            busy = {session for session, owner in db.execute(query) if self.liveness.is_alive(owner)}
            busy.update(
                row[0] for row in db.execute("SELECT session FROM jobs WHERE due NOTNULL OR state = 'parked'")
            )
            rows = db.execute(
                f"{_SELECT} WHERE updated < ? AND {PARENT_ID_SQL} IS NULL ORDER BY updated", (time,)
            )
            return [_record(*row) for row in rows if row[0] not in busy]

        return await self.database.write(transaction)

    async def delete(self, session_ids: list[str]) -> None:
        await self.database.run(lambda db: delete_sessions(db, self.database.path, session_ids))

    def queue(self, session_id: str) -> TurnQueue:
        return TurnQueue(self.database, self.liveness, session_id)

    async def check(self) -> None:
        """Raise unless the file is sound and can be written."""

        def transaction(db: sqlite3.Connection) -> str:
            db.execute("DELETE FROM sessions WHERE id = ?", (insert_session(db, Options(cwd="")),))
            return str(db.execute("PRAGMA quick_check(1)").fetchone()[0])

        if (finding := await self.database.write(transaction)) != "ok":
            raise LedgerError(
                f"{self.database.path} is damaged: {finding}. Restore a backup, or move it away."
            )

    async def close(self) -> None:
        await self.database.close()
        self.liveness.close()

    async def _update(self, query: str, *values: str, session_id: str) -> None:
        if not await self.database.write(lambda db: db.execute(query, (*values, session_id)).rowcount):
            raise UnknownSessionError(session_id)


def insert_session(
    db: sqlite3.Connection, options: Options, title: str | None = None, session_id: str | None = None
) -> str:
    session_id, time = session_id or str(uuid.uuid4()), hash_chain.now()
    db.execute(
        "INSERT INTO sessions (id, cwd, options, title, created, updated) VALUES (?, ?, ?, ?, ?, ?)",
        (
            session_id,
            hash_chain.storable(options.cwd),
            hash_chain.to_json(options),
            title and hash_chain.storable(title),
            time,
            time,
        ),
    )
    return session_id


def select_session(db: sqlite3.Connection, session_id: str) -> SessionRecord:
    row = db.execute(f"{_SELECT} WHERE id = ?", (session_id,)).fetchone()
    if row is None:
        raise UnknownSessionError(session_id)
    return _record(*row)


def _record(session_id: str, options: str, *rest: Any) -> SessionRecord:
    try:
        parsed = Options.model_validate_json(options)
    except ValueError as error:
        raise LedgerError(f"The options of session {session_id} are damaged. Restore a backup.") from error
    return SessionRecord(session_id, parsed, *rest)
