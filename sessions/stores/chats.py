"""Conversations in chat apps: the session of each, what has come in, and what is still to go out.

A chat exists for as long as someone who is admitted has written in it. A message that is dealt with loses its
body and keeps its key, by which it is known if it comes again.
"""

import sqlite3
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from sessions.ledger import hash_chain
from sessions.ledger.entries import Entry
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger, select_session
from sessions.ledger.values import StoredModel

S = TypeVar("S", bound=StoredModel)

KEYS_KEPT = 100_000  # each way
MOST_REFUSALS = 3

_SELECT = "SELECT id, app, conversation, session, told, updated FROM chats"
_PAUSES = ("prompt", "asked", "turn_ended")  # the entries at which a chat is told what came before


class ChatMedia(StoredModel):
    kind: Literal["image", "audio"]
    mime_type: str
    data: str  # base64


class IncomingMessage(StoredModel):
    """What a user sent. This is a file format, like an entry."""

    text: str = ""
    media: tuple[ChatMedia, ...] = ()
    lacks_media: bool = False  # it keeps its place in line while they are downloaded


class OutgoingMessage(StoredModel):
    """What is to be sent, in as many messages as it takes. This is a file format too."""

    spans: tuple[tuple[str, Literal["plain", "bold", "code", "block"]], ...] = ()
    speech: str = ""  # Markdown to be spoken, in place of spans


@dataclass(frozen=True)
class Chat:
    id: int
    app: str
    conversation: str
    session: str | None
    told: int  # it has been told of the session's entries up to this one
    updated: str


@dataclass(frozen=True)
class InboxMessage:
    key: str
    message: IncomingMessage


@dataclass(frozen=True)
class OutboxMessage:
    key: str
    letter: OutgoingMessage
    sent: int  # this many of its messages


class ChatStore:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def all(self) -> list[Chat]:
        return await self._where("ORDER BY updated DESC")

    async def get(self, chat: int) -> Chat | None:
        return next(iter(await self._where("WHERE id = ?", chat)), None)

    async def find(self, app: str, conversation: str) -> Chat | None:
        found = await self._where(
            "WHERE app = ? AND conversation = ?", app, hash_chain.storable(conversation)
        )
        return next(iter(found), None)

    async def attached_to(self, session: str) -> list[Chat]:
        return await self._where("WHERE session = ?", session)

    async def with_pending_work(self) -> list[Chat]:
        """Those with a message to deal with or to send, or whose session is in a turn or has gone on."""
        return await self._where(
            f"""WHERE (SELECT seq > told OR kind != 'turn_ended' FROM entries
                WHERE entries.session = chats.session AND kind IN {_PAUSES} ORDER BY seq DESC LIMIT 1)
            OR chats.id IN (SELECT chat FROM chat_inbox WHERE body NOTNULL)
            OR chats.id IN (SELECT chat FROM chat_outbox WHERE body NOTNULL AND NOT is_held)"""
        )

    async def attach(self, chat: int, session: str | None) -> None:
        """It is told of what happens there from now on, and of the running turn from its start."""

        def transaction(db: sqlite3.Connection) -> None:
            told = _last(db, select_session(db, session).id, "turn_ended") if session else 0
            db.execute("UPDATE chats SET session = ?, told = ? WHERE id = ?", (session, told, chat))

        await self._database.write(transaction)

    async def is_in_turn(self, session: str) -> bool:
        return await self._database.read(
            lambda db: _last(db, session, "prompt") > _last(db, session, "turn_ended")
        )

    async def unreported_entries(self, chat: Chat, *, is_waiting: bool) -> tuple[list[Entry], int]:
        """What it has not been told of, up to a pause in the work, and the last entry's number."""

        def transaction(db: sqlite3.Connection) -> tuple[list[Entry], int]:
            session = chat.session or ""
            if (last := _last(db, session, *_PAUSES, *["started"] * is_waiting)) <= chat.told:
                return [], chat.told
            rows = hash_chain.select_rows(db, session, chat.told)
            return [hash_chain.parse_row(session, row).entry for row in rows if row.seq <= last], last

        return await self._database.read(transaction)

    async def post_report(self, chat: Chat, told: int, letters: Sequence[OutgoingMessage]) -> None:
        """Post the `letters` that cover its `news`, unless that has been done since `chat` was read."""

        def transaction(db: sqlite3.Connection) -> None:
            query = "UPDATE chats SET told = ? WHERE id = ? AND session = ? AND told = ?"
            if db.execute(query, (told, chat.id, chat.session, chat.told)).rowcount:
                for letter in letters:
                    _post(db, chat.id, letter)

        await self._database.write(transaction)

    async def entries_from_prompt(self, session: str, key: str) -> list[Entry]:
        """The entries from the prompt that has this key to the session's end, if there is one."""

        def transaction(db: sqlite3.Connection) -> list[Entry]:
            query = """SELECT seq FROM entries WHERE session = ? AND kind = 'prompt'
                AND json_extract(body, '$.key') = ? ORDER BY seq DESC"""
            found = db.execute(query, (session, key)).fetchone()
            rows = hash_chain.select_rows(db, session, found[0] - 1) if found else []
            return [hash_chain.parse_row(session, row).entry for row in rows]

        return await self._database.read(transaction)

    async def has_seen(self, key: str) -> bool:
        query = "SELECT 1 FROM chat_inbox WHERE key = ?"
        return await self._database.read(lambda db: bool(db.execute(query, (key,)).fetchone()))

    async def receive(
        self, app: str, conversation: str, sender: str, key: str, message: IncomingMessage | None
    ) -> Chat | None:
        """None if it has come before. With no `message` there is only its key to remember."""
        return await self._database.write(
            lambda db: insert_received(db, app, conversation, sender, key, message)
        )

    async def next_received(self, chat: int) -> InboxMessage | None:
        """The first in line, once it can run."""
        query = "SELECT key, body FROM chat_inbox WHERE chat = ? AND body NOTNULL ORDER BY id"
        row = await self._database.read(lambda db: db.execute(f"{query} LIMIT 1", (chat,)).fetchone())
        message = _parse(IncomingMessage, row[1]) if row else None
        return InboxMessage(row[0], message) if message and not message.lacks_media else None

    async def complete_media(self, key: str, message: IncomingMessage) -> bool:
        """Put it in the place of one that lacked its media. Says whether that was still in line."""
        query = "UPDATE chat_inbox SET body = ? WHERE key = ? AND body NOTNULL"
        return bool(await self._change(query, hash_chain.to_json(message), key))

    async def drop_incomplete(self, letter: OutgoingMessage, key: str | None = None) -> None:
        """Answer with `letter` each message that lacks its media, or only the one with this `key`."""

        def transaction(db: sqlite3.Connection) -> None:
            query = """SELECT key, chat FROM chat_inbox WHERE body NOTNULL AND key = coalesce(?, key)
                AND json_valid(body) AND json_extract(body, '$.lacks_media')"""
            for found, chat in db.execute(query, (key,)).fetchall():
                db.execute("UPDATE chat_inbox SET body = NULL WHERE key = ?", (found,))
                _post(db, chat, letter)

        await self._database.write(transaction)

    async def mark_handled(self, key: str) -> None:
        await self._change("UPDATE chat_inbox SET body = NULL WHERE key = ?", key)

    async def drop_received(self, chat: int) -> int:
        """Says how many were waiting or running."""
        return await self._change("UPDATE chat_inbox SET body = NULL WHERE chat = ? AND body NOTNULL", chat)

    async def post(self, chat: int, letter: OutgoingMessage, key: str = "") -> None:
        """Nothing happens if the chat is gone, or if `key` has been posted before."""
        await self._database.write(lambda db: _post(db, chat, letter, key))

    async def next_outgoing(self, chat: int) -> OutboxMessage | None:
        query = "SELECT key, body, sent FROM chat_outbox WHERE chat = ? AND body NOTNULL AND NOT is_held"
        row = await self._database.read(
            lambda db: db.execute(f"{query} ORDER BY id LIMIT 1", (chat,)).fetchone()
        )
        return OutboxMessage(row[0], _parse(OutgoingMessage, row[1]), row[2]) if row else None

    async def count_outgoing(self) -> dict[int, int]:
        query = "SELECT chat, count(*) FROM chat_outbox WHERE body NOTNULL GROUP BY chat"
        return await self._database.read(lambda db: dict(db.execute(query).fetchall()))

    async def mark_sent(self, key: str, count: int, *, is_all: bool) -> None:
        query = "UPDATE chat_outbox SET sent = ?, body = CASE WHEN NOT ? THEN body END WHERE key = ?"
        await self._change(query, count, is_all, key)

    async def mark_refused(self, key: str) -> bool:
        """Whether it is held until `release`. One that has been refused too often is given up."""
        query = (
            "UPDATE chat_outbox SET is_held = 1, refusals = refusals + 1 WHERE key = ? AND refusals + 1 < ?"
        )
        if await self._change(query, key, MOST_REFUSALS):
            return True
        await self._change("UPDATE chat_outbox SET body = NULL WHERE key = ?", key)
        return False

    async def release_held(self) -> None:
        await self._change("UPDATE chat_outbox SET is_held = 0 WHERE body NOTNULL")

    async def _where(self, conditions: str, *values: object) -> list[Chat]:
        return await self._database.read(
            lambda db: [Chat(*row) for row in db.execute(f"{_SELECT} {conditions}", values)]
        )

    async def _change(self, query: str, *values: object) -> int:
        return await self._database.write(lambda db: db.execute(query, values).rowcount)


class StoredBookmark:
    """An app's place in its platform's stream."""

    def __init__(self, ledger: Ledger, app: str) -> None:
        self._database = ledger.database
        self._app = app

    async def read(self) -> str:
        query = "SELECT coalesce(max(place), '') FROM chat_bookmarks WHERE app = ?"
        return await self._database.read(lambda db: str(db.execute(query, (self._app,)).fetchone()[0]))

    async def write(self, place: str) -> None:
        query = "INSERT OR REPLACE INTO chat_bookmarks (app, place) VALUES (?, ?)"
        await self._database.write(
            lambda db: db.execute(query, (self._app, hash_chain.storable(place))).close()
        )


def insert_received(
    db: sqlite3.Connection,
    app: str,
    conversation: str,
    sender: str,
    key: str,
    message: IncomingMessage | None,
) -> Chat | None:
    if db.execute("SELECT 1 FROM chat_inbox WHERE key = ?", (key,)).fetchone():
        return None
    place, sender = (app, hash_chain.storable(conversation)), hash_chain.storable(sender)
    db.execute(
        """INSERT INTO chats (app, conversation, updated) VALUES (?, ?, ?)
        ON CONFLICT (app, conversation) DO UPDATE SET updated = excluded.updated""",
        (*place, hash_chain.now()),
    )
    chat = Chat(*db.execute(f"{_SELECT} WHERE app = ? AND conversation = ?", place).fetchone())
    db.execute("INSERT OR IGNORE INTO chat_members (chat, sender) VALUES (?, ?)", (chat.id, sender))
    db.execute(
        "INSERT INTO chat_inbox (key, chat, sender, body) VALUES (?, ?, ?, ?)",
        (key, chat.id, sender, message and hash_chain.to_json(message)),
    )
    _trim(db, "chat_inbox")
    return chat


def _post(db: sqlite3.Connection, chat: int, letter: OutgoingMessage, key: str = "") -> None:
    db.execute(
        "INSERT OR IGNORE INTO chat_outbox (key, chat, body) SELECT ?, id, ? FROM chats WHERE id = ?",
        (key or uuid.uuid4().hex, hash_chain.to_json(letter), chat),
    )
    _trim(db, "chat_outbox")


def _trim(db: sqlite3.Connection, table: str) -> None:
    db.execute(
        f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - ? AND body IS NULL", (KEYS_KEPT,)
    )


def _last(db: sqlite3.Connection, session: str, *kinds: str) -> int:
    query = f"SELECT seq FROM entries WHERE session = ? AND kind IN ({', '.join('?' * len(kinds))})"
    row = db.execute(f"{query} ORDER BY seq DESC LIMIT 1", (session, *kinds)).fetchone()
    return int(row[0]) if row else 0


def _parse(shape: type[S], body: str) -> S:
    try:
        return shape.model_validate_json(body)
    except ValueError as error:
        raise LedgerError("A chat message in the ledger is damaged. Restore a backup.") from error
