"""Stores who has been admitted to the chat gateway by a pairing code, and the codes that are still valid."""

import hashlib
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sessions.ledger import hash_chain
from sessions.ledger.hash_chain import storable
from sessions.ledger.ledger import Ledger
from sessions.stores.chats import Chat, insert_received

_MAX_NAME_CHARS = 100


@dataclass(frozen=True)
class PairedUser:
    app: str
    sender: str  # This is the app's id for the user.
    name: str
    paired: str  # The code was redeemed at this time.


class PairingStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def add_code(self, code: str, app: str | None, lifetime: timedelta) -> None:
        """Make `code` valid for one use in `app`, or in any if that is None. Only its digest is stored."""
        expires = (datetime.now(UTC) + lifetime).isoformat(timespec="microseconds")

        def transaction(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM chat_codes WHERE expires < ?", (hash_chain.now(),))
            statement = "INSERT INTO chat_codes (digest, app, expires) VALUES (?, ?, ?)"
            db.execute(statement, (_digest(code), app, expires))

        await self._database.write(transaction)

    async def redeem(
        self, code: str, app: str, sender: str, name: str, *, conversation: str, key: str
    ) -> Chat | None:
        """Use up `code` to admit `sender`, and return their chat. Return None if the code is not valid.

        `key` identifies the message that held the code, which is marked as handled.
        """

        def transaction(db: sqlite3.Connection) -> Chat | None:
            statement = "DELETE FROM chat_codes WHERE digest = ? AND coalesce(app, ?) = ? AND expires > ?"
            was_valid = db.execute(statement, (_digest(code), app, app, hash_chain.now())).rowcount
            if not was_valid:
                return None

            db.execute(
                "INSERT OR REPLACE INTO chat_users (app, sender, name, paired) VALUES (?, ?, ?, ?)",
                (app, storable(sender), storable(name[:_MAX_NAME_CHARS]), hash_chain.now()),
            )
            return insert_received(db, app, conversation, sender, key, message=None)

        return await self._database.write(transaction)

    async def is_paired(self, app: str, sender: str) -> bool:
        return await self._database.read(lambda db: _is_paired(db, app, sender))

    async def has_valid_code(self, app: str) -> bool:
        """Return whether any unexpired code could be redeemed in `app`."""
        query = "SELECT 1 FROM chat_codes WHERE coalesce(app, ?) = ? AND expires > ?"
        return bool(await self._database.look_up(query, (app, app, hash_chain.now())))

    async def all(self) -> list[PairedUser]:
        query = "SELECT app, sender, name, paired FROM chat_users ORDER BY app, paired"
        return [PairedUser(*row) for row in await self._database.fetch_all(query)]

    async def revoke(self, app: str, sender: str, allowed_by_settings: Collection[str]) -> bool:
        """Unpair `sender`, and then do as `prune`. Return whether they were paired."""

        def transaction(db: sqlite3.Connection) -> bool:
            statement = "DELETE FROM chat_users WHERE app = ? AND sender = ?"
            was_paired = bool(db.execute(statement, (app, storable(sender))).rowcount)
            _remove_unadmitted_members(db, app, allowed_by_settings)
            return was_paired

        return await self._database.write(transaction)

    async def prune(self, app: str, allowed_by_settings: Collection[str]) -> None:
        """Drop the waiting messages of senders who are no longer admitted, and chats that only they had."""
        await self._database.write(lambda db: _remove_unadmitted_members(db, app, allowed_by_settings))


def _remove_unadmitted_members(
    db: sqlite3.Connection, app: str, allowed_by_settings: Collection[str]
) -> None:
    """Remove the chat members who are neither paired nor allowed, their waiting messages, and empty chats."""
    query = "SELECT chat, sender FROM chat_members JOIN chats ON chats.id = chat WHERE app = ?"
    for chat_id, sender in db.execute(query, (app,)).fetchall():
        if sender in allowed_by_settings or _is_paired(db, app, sender):
            continue
        member = (chat_id, sender)
        db.execute("DELETE FROM chat_members WHERE chat = ? AND sender = ?", member)
        db.execute("UPDATE chat_inbox SET body = NULL WHERE chat = ? AND sender = ? AND body NOTNULL", member)

    db.execute("DELETE FROM chats WHERE id NOT IN (SELECT chat FROM chat_members)")


def _is_paired(db: sqlite3.Connection, app: str, sender: str) -> bool:
    query = "SELECT 1 FROM chat_users WHERE app = ? AND sender = ?"
    return bool(db.execute(query, (app, storable(sender))).fetchone())


def _digest(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()
