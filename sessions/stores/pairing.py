"""Who has been admitted to the gateway by a code, and the codes that are still good."""

import hashlib
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sessions.ledger import hash_chain
from sessions.ledger.ledger import Ledger
from sessions.stores.chats import Chat, insert_received


@dataclass(frozen=True)
class PairedUser:
    app: str
    sender: str
    name: str
    paired: str


class PairingStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def add_code(self, code: str, app: str | None, lifetime: timedelta) -> None:
        """Only its digest is stored. With no `app` it is good in any."""
        expires = (datetime.now(UTC) + lifetime).isoformat(timespec="microseconds")

        def transaction(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM chat_codes WHERE expires < ?", (hash_chain.now(),))
            query = "INSERT INTO chat_codes (digest, app, expires) VALUES (?, ?, ?)"
            db.execute(query, (_digest(code), app, expires))

        await self._database.write(transaction)

    async def redeem(
        self, code: str, app: str, sender: str, name: str, *, conversation: str, key: str
    ) -> Chat | None:
        """Admit the sender of the message `key`, which is then dealt with. None if the code is no good."""

        def transaction(db: sqlite3.Connection) -> Chat | None:
            query = "DELETE FROM chat_codes WHERE digest = ? AND coalesce(app, ?) = ? AND expires > ?"
            if not db.execute(query, (_digest(code), app, app, hash_chain.now())).rowcount:
                return None
            db.execute(
                "INSERT OR REPLACE INTO chat_users (app, sender, name, paired) VALUES (?, ?, ?, ?)",
                (app, hash_chain.storable(sender), hash_chain.storable(name[:100]), hash_chain.now()),
            )
            return insert_received(db, app, conversation, sender, key, None)

        return await self._database.write(transaction)

    async def is_paired(self, app: str, sender: str) -> bool:
        return await self._database.read(lambda db: _has(db, app, sender))

    async def has_valid_code(self, app: str) -> bool:
        """Whether a code is good in it."""
        query = "SELECT 1 FROM chat_codes WHERE coalesce(app, ?) = ? AND expires > ?"
        return await self._database.read(
            lambda db: bool(db.execute(query, (app, app, hash_chain.now())).fetchone())
        )

    async def all(self) -> list[PairedUser]:
        query = "SELECT app, sender, name, paired FROM chat_users ORDER BY app, paired"
        return await self._database.read(lambda db: [PairedUser(*row) for row in db.execute(query)])

    async def revoke(self, app: str, sender: str, listed: Collection[str]) -> bool:
        """Whether they were paired. `listed` are those whom the settings admit."""

        def transaction(db: sqlite3.Connection) -> bool:
            query = "DELETE FROM chat_users WHERE app = ? AND sender = ?"
            was_paired = bool(db.execute(query, (app, hash_chain.storable(sender))).rowcount)
            _prune(db, app, listed)
            return was_paired

        return await self._database.write(transaction)

    async def prune(self, app: str, listed: Collection[str]) -> None:
        """Drop the waiting messages of those no longer admitted, and the chats that they alone had."""
        await self._database.write(lambda db: _prune(db, app, listed))


def _prune(db: sqlite3.Connection, app: str, listed: Collection[str]) -> None:
    query = "SELECT chat, sender FROM chat_members JOIN chats ON chats.id = chat WHERE app = ?"
    members = db.execute(query, (app,)).fetchall()
    gone = [(chat, sender) for chat, sender in members if sender not in listed and not _has(db, app, sender)]
    db.executemany("DELETE FROM chat_members WHERE chat = ? AND sender = ?", gone)
    db.executemany("UPDATE chat_inbox SET body = NULL WHERE chat = ? AND sender = ? AND body NOTNULL", gone)
    db.execute("DELETE FROM chats WHERE id NOT IN (SELECT chat FROM chat_members)")


def _has(db: sqlite3.Connection, app: str, sender: str) -> bool:
    query = "SELECT 1 FROM chat_users WHERE app = ? AND sender = ?"
    return bool(db.execute(query, (app, hash_chain.storable(sender))).fetchone())


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()
