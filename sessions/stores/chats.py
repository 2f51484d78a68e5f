"""Stores conversations in chat apps: the session of each, what has come in, and what is still to go out.

A chat exists for as long as someone who is admitted has written in it. A message that has been handled or
sent loses its body and keeps its key, by which it is recognized if it comes again.
"""

import sqlite3
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from sessions.ledger import hash_chain
from sessions.ledger.entries import Entry
from sessions.ledger.errors import LedgerError
from sessions.ledger.hash_chain import storable
from sessions.ledger.ledger import Ledger, select_session
from sessions.ledger.values import StoredModel

ModelT = TypeVar("ModelT", bound=StoredModel)

MAX_REMEMBERED_KEYS = 100_000  # The inbox and the outbox each remember this many.
MAX_REFUSALS = 3

_SELECT_CHATS = "SELECT id, app, conversation, session, told, updated FROM chats"
# At an entry of one of these kinds, a chat is sent a report of the entries before it.
_REPORTING_KINDS = ("prompt", "asked", "turn_ended")


class ChatMedia(StoredModel):
    kind: Literal["image", "audio"]
    mime_type: str
    data: str  # This is base64.


class IncomingMessage(StoredModel):
    """What a user sent. This is a file format, like an entry."""

    text: str = ""
    media: tuple[ChatMedia, ...] = ()
    lacks_media: bool = False  # Its media are still being downloaded, and it keeps its place meanwhile.


class OutgoingMessage(StoredModel):
    """What is to be sent, in as many of the app's messages as it takes. This is a file format too."""

    spans: tuple[tuple[str, Literal["plain", "bold", "code", "block"]], ...] = ()
    speech: str = ""  # This Markdown is to be spoken, in place of `spans`.


@dataclass(frozen=True)
class Chat:
    """One conversation in one chat app, and the session that it is attached to."""

    id: int
    app: str
    conversation: str
    session: str | None
    told: int  # The session's entries up to this `seq` have been reported to the chat.
    updated: str


@dataclass(frozen=True)
class InboxMessage:
    """A received message that has not been handled yet."""

    key: str
    message: IncomingMessage


@dataclass(frozen=True)
class OutboxMessage:
    """A message that has not been sent in full yet."""

    key: str
    letter: OutgoingMessage
    sent: int  # This many of its parts have been sent.


class ChatStore:
    """The chats, each with an inbox of received messages and an outbox of messages to send."""

    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database

    async def all(self) -> list[Chat]:
        """List every chat, the most recently used first."""
        rows = await self._database.fetch_all(f"{_SELECT_CHATS} ORDER BY updated DESC")
        return [Chat(*row) for row in rows]

    async def get(self, chat_id: int) -> Chat | None:
        row = await self._database.look_up(f"{_SELECT_CHATS} WHERE id = ?", (chat_id,))
        return Chat(*row) if row else None

    async def find(self, app: str, conversation: str) -> Chat | None:
        query = f"{_SELECT_CHATS} WHERE app = ? AND conversation = ?"
        row = await self._database.look_up(query, (app, storable(conversation)))
        return Chat(*row) if row else None

    async def attached_to(self, session_id: str) -> list[Chat]:
        return await self._select_chats("WHERE session = ?", session_id)

    async def with_pending_work(self) -> list[Chat]:
        """List the chats that have a message to handle or send, a running turn, or unreported entries."""
        return await self._select_chats(
            f"""WHERE (SELECT seq > told OR kind != 'turn_ended' FROM entries
                WHERE entries.session = chats.session AND kind IN {_REPORTING_KINDS}
                ORDER BY seq DESC LIMIT 1)
            OR chats.id IN (SELECT chat FROM chat_inbox WHERE body NOTNULL)
            OR chats.id IN (SELECT chat FROM chat_outbox WHERE body NOTNULL AND NOT is_held)"""
        )

    async def attach(self, chat_id: int, session_id: str | None) -> None:
        """Attach a chat to a session, or to none. Reports start after the session's last finished turn."""

        def transaction(db: sqlite3.Connection) -> None:
            reported_seq = 0
            if session_id:
                session = select_session(db, session_id)
                reported_seq = _last_seq_of_kind(db, session.id, "turn_ended")
            statement = "UPDATE chats SET session = ?, told = ? WHERE id = ?"
            db.execute(statement, (session_id, reported_seq, chat_id))

        await self._database.write(transaction)

    async def is_in_turn(self, session_id: str) -> bool:
        """Return whether the session has a prompt whose turn has not ended."""

        def transaction(db: sqlite3.Connection) -> bool:
            last_prompt = _last_seq_of_kind(db, session_id, "prompt")
            return last_prompt > _last_seq_of_kind(db, session_id, "turn_ended")

        return await self._database.read(transaction)

    async def unreported_entries(self, chat: Chat, *, is_waiting: bool) -> tuple[list[Entry], int]:
        """Return the entries that are due to be reported to `chat`, and the `seq` of the last.

        They end at the latest prompt, question or end of a turn. While the turn `is_waiting` for an answer
        from the user, they may also end at the start of a tool call.
        """
        session_id = chat.session or ""
        final_kinds = (*_REPORTING_KINDS, "started") if is_waiting else _REPORTING_KINDS

        def transaction(db: sqlite3.Connection) -> tuple[list[Entry], int]:
            last_seq = _last_seq_of_kind(db, session_id, *final_kinds)
            if last_seq <= chat.told:
                return [], chat.told

            rows = hash_chain.select_rows(db, session_id, after=chat.told)
            entries = [hash_chain.parse_row(session_id, row).entry for row in rows if row.seq <= last_seq]
            return entries, last_seq

        return await self._database.read(transaction)

    async def post_report(self, chat: Chat, last_seq: int, messages: Sequence[OutgoingMessage]) -> None:
        """Queue the `messages` that report the entries up to `last_seq`, and mark those as reported.

        Nothing happens if the chat has had a report, or has changed its session, since `chat` was read.
        """

        def transaction(db: sqlite3.Connection) -> None:
            statement = "UPDATE chats SET told = ? WHERE id = ? AND session = ? AND told = ?"
            was_unchanged = db.execute(statement, (last_seq, chat.id, chat.session, chat.told)).rowcount
            if was_unchanged:
                for message in messages:
                    _insert_outgoing(db, chat.id, message)

        await self._database.write(transaction)

    async def entries_from_prompt(self, session_id: str, key: str) -> list[Entry]:
        """Return the session's entries from the last prompt with this `key` on, or none if it has none."""
        query = """SELECT seq FROM entries WHERE session = ? AND kind = 'prompt'
            AND json_extract(body, '$.key') = ? ORDER BY seq DESC"""

        def transaction(db: sqlite3.Connection) -> list[Entry]:
            prompt_row = db.execute(query, (session_id, key)).fetchone()
            if prompt_row is None:
                return []
            rows = hash_chain.select_rows(db, session_id, after=prompt_row[0] - 1)
            return [stored.entry for stored in hash_chain.parse_rows(session_id, rows)]

        return await self._database.read(transaction)

    async def has_seen(self, key: str) -> bool:
        """Return whether a message with this key has been received before."""
        return bool(await self._database.look_up("SELECT 1 FROM chat_inbox WHERE key = ?", (key,)))

    async def receive(
        self, app: str, conversation: str, sender: str, key: str, message: IncomingMessage | None
    ) -> Chat | None:
        """Put a message in its chat's inbox, and return the chat. Return None if `key` has come before.

        With no `message`, only the key is remembered.
        """
        return await self._database.write(
            lambda db: insert_received(db, app, conversation, sender, key, message)
        )

    async def next_received(self, chat_id: int) -> InboxMessage | None:
        """Return the chat's oldest unhandled message, unless there is none or it still lacks media."""
        query = "SELECT key, body FROM chat_inbox WHERE chat = ? AND body NOTNULL ORDER BY id LIMIT 1"
        row = await self._database.look_up(query, (chat_id,))
        if row is None:
            return None

        key, body = row
        message = _parse_message(IncomingMessage, body)
        return None if message.lacks_media else InboxMessage(key, message)

    async def complete_media(self, key: str, message: IncomingMessage) -> bool:
        """Put `message` in place of the one that lacked its media. Return whether that was still waiting."""
        statement = "UPDATE chat_inbox SET body = ? WHERE key = ? AND body NOTNULL"
        return bool(await self._database.execute(statement, (hash_chain.to_json(message), key)))

    async def drop_incomplete(self, answer: OutgoingMessage, key: str | None = None) -> None:
        """Drop each message that lacks its media, or only the one with `key`, and queue `answer` to it."""
        query = """SELECT key, chat FROM chat_inbox WHERE body NOTNULL AND key = coalesce(?, key)
            AND json_valid(body) AND json_extract(body, '$.lacks_media')"""

        def transaction(db: sqlite3.Connection) -> None:
            for incomplete_key, chat_id in db.execute(query, (key,)).fetchall():
                db.execute("UPDATE chat_inbox SET body = NULL WHERE key = ?", (incomplete_key,))
                _insert_outgoing(db, chat_id, answer)

        await self._database.write(transaction)

    async def mark_handled(self, key: str) -> None:
        """Drop a received message's body, so that only its key is remembered."""
        await self._database.execute("UPDATE chat_inbox SET body = NULL WHERE key = ?", (key,))

    async def drop_received(self, chat_id: int) -> int:
        """Mark all the chat's received messages as handled. Return how many were waiting or running."""
        statement = "UPDATE chat_inbox SET body = NULL WHERE chat = ? AND body NOTNULL"
        return await self._database.execute(statement, (chat_id,))

    async def post(self, chat_id: int, message: OutgoingMessage, key: str = "") -> None:
        """Queue `message` to be sent. Nothing happens if the chat is gone, or `key` was posted before."""
        await self._database.write(lambda db: _insert_outgoing(db, chat_id, message, key))

    async def next_outgoing(self, chat_id: int) -> OutboxMessage | None:
        """Return the chat's oldest unsent message that is not being held."""
        query = """SELECT key, body, sent FROM chat_outbox
            WHERE chat = ? AND body NOTNULL AND NOT is_held ORDER BY id LIMIT 1"""
        row = await self._database.look_up(query, (chat_id,))
        if row is None:
            return None

        key, body, sent_parts = row
        return OutboxMessage(key, _parse_message(OutgoingMessage, body), sent_parts)

    async def count_outgoing(self) -> dict[int, int]:
        """Map the id of each chat that has unsent messages to their number."""
        query = "SELECT chat, count(*) FROM chat_outbox WHERE body NOTNULL GROUP BY chat"
        return await self._database.read(lambda db: dict(db.execute(query).fetchall()))

    async def mark_sent(self, key: str, sent_parts: int, *, is_all: bool) -> None:
        """Record how many of a message's parts have been sent. Once that `is_all`, its body is dropped."""
        statement = "UPDATE chat_outbox SET sent = ?, body = CASE WHEN NOT ? THEN body END WHERE key = ?"
        await self._database.execute(statement, (sent_parts, is_all, key))

    async def mark_refused(self, key: str) -> bool:
        """Record that the app refused a message, which is then held until `release_held`.

        Return False if it has been refused too often, and is given up instead.
        """
        hold = (
            "UPDATE chat_outbox SET is_held = 1, refusals = refusals + 1 WHERE key = ? AND refusals + 1 < ?"
        )
        if await self._database.execute(hold, (key, MAX_REFUSALS)):
            return True

        await self._database.execute("UPDATE chat_outbox SET body = NULL WHERE key = ?", (key,))
        return False

    async def release_held(self) -> None:
        """Let every message that was held after a refusal be tried again."""
        await self._database.execute("UPDATE chat_outbox SET is_held = 0 WHERE body NOTNULL")

    async def _select_chats(self, where_clause: str, *parameters: object) -> list[Chat]:
        query = f"{_SELECT_CHATS} {where_clause}"
        return await self._database.read(lambda db: [Chat(*row) for row in db.execute(query, parameters)])


class StoredBookmark:
    """How far a chat app has read in its platform's stream of events, kept for after a restart."""

    def __init__(self, ledger: Ledger, app: str) -> None:
        self._database = ledger.database
        self._app = app

    async def read(self) -> str:
        """Return the stored position, or '' if there is none."""
        row = await self._database.look_up("SELECT place FROM chat_bookmarks WHERE app = ?", (self._app,))
        return str(row[0]) if row else ""

    async def write(self, place: str) -> None:
        statement = "INSERT OR REPLACE INTO chat_bookmarks (app, place) VALUES (?, ?)"
        await self._database.execute(statement, (self._app, storable(place)))


def insert_received(
    db: sqlite3.Connection,
    app: str,
    conversation: str,
    sender: str,
    key: str,
    message: IncomingMessage | None,
) -> Chat | None:
    """Store a received message, creating its chat if needed, and make `sender` a member of the chat.

    Return the chat, or None if `key` has come before. With no `message`, only the key is remembered.
    """
    if db.execute("SELECT 1 FROM chat_inbox WHERE key = ?", (key,)).fetchone():
        return None

    conversation = storable(conversation)
    db.execute(
        """INSERT INTO chats (app, conversation, updated) VALUES (?, ?, ?)
        ON CONFLICT (app, conversation) DO UPDATE SET updated = excluded.updated""",
        (app, conversation, hash_chain.now()),
    )
    query = f"{_SELECT_CHATS} WHERE app = ? AND conversation = ?"
    chat = Chat(*db.execute(query, (app, conversation)).fetchone())

    sender = storable(sender)
    body = hash_chain.to_json(message) if message else None
    db.execute("INSERT OR IGNORE INTO chat_members (chat, sender) VALUES (?, ?)", (chat.id, sender))
    db.execute(
        "INSERT INTO chat_inbox (key, chat, sender, body) VALUES (?, ?, ?, ?)", (key, chat.id, sender, body)
    )
    _forget_old_keys(db, "chat_inbox")
    return chat


def _insert_outgoing(db: sqlite3.Connection, chat_id: int, message: OutgoingMessage, key: str = "") -> None:
    """Add `message` to the chat's outbox, unless the chat is gone or `key` has been used before."""
    db.execute(
        "INSERT OR IGNORE INTO chat_outbox (key, chat, body) SELECT ?, id, ? FROM chats WHERE id = ?",
        (key or uuid.uuid4().hex, hash_chain.to_json(message), chat_id),
    )
    _forget_old_keys(db, "chat_outbox")


def _forget_old_keys(db: sqlite3.Connection, table: str) -> None:
    """Delete the finished messages in `table` that are older than the newest MAX_REMEMBERED_KEYS."""
    statement = f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - ? AND body IS NULL"
    db.execute(statement, (MAX_REMEMBERED_KEYS,))


def _last_seq_of_kind(db: sqlite3.Connection, session_id: str, *kinds: str) -> int:
    """Return the `seq` of the session's last entry of any of these kinds, or 0 if it has none."""
    placeholders = ", ".join("?" * len(kinds))
    query = (
        f"SELECT seq FROM entries WHERE session = ? AND kind IN ({placeholders}) ORDER BY seq DESC LIMIT 1"
    )
    row = db.execute(query, (session_id, *kinds)).fetchone()
    return int(row[0]) if row else 0


def _parse_message(model: type[ModelT], body: str) -> ModelT:
    try:
        return model.model_validate_json(body)
    except ValueError as error:
        raise LedgerError("A chat message in the ledger is damaged. Restore a backup.") from error
