"""Maintains the full-text index of sessions, which `sessions.reports.search` queries.

The index is no part of the stored format. It is brought up to date between turns and by each search, so it
costs turns nothing, and a Python whose SQLite lacks FTS5 can still use the ledger.

The index gives each session a number. A row's id holds that number in its high bits and the entry's `seq` in
its low bits, so the index alone tells which sessions have a word.
"""

import re
import sqlite3
import unicodedata

from sessions.ledger import entries, hash_chain, values
from sessions.ledger.database import Database
from sessions.ledger.errors import LedgerError

FTS_DEFINITION = """fts5(text, tokenize="unicode61 remove_diacritics 2 categories 'L* N* M* Co'")"""
SEQ_BITS = 32
# This invisible character is put around each character of an unspaced script, to make it a word of its own.
WORD_BREAK = "\x1f"

_CREATE_TABLES = (
    "DROP TABLE IF EXISTS search_text",  # This table and the next held an earlier release's index.
    "DROP TABLE IF EXISTS search_progress",
    f"CREATE VIRTUAL TABLE search_words USING {FTS_DEFINITION}",
    "CREATE TABLE search_sessions (number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL UNIQUE)",
    "CREATE TABLE search_reached (entry INTEGER NOT NULL)",
)
_ENTRIES_PER_BATCH = 300  # A batch is one transaction, and is small so that turns are not kept waiting.
# This matches a character of a script written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han or Hangul.
# It is slow to compile, so that is left to its first use.
_UNSPACED_CHARACTER = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)


def row_ids_of_session(number: int) -> range:
    """Return the range of index row ids that belong to the session with this number."""
    return range(number << SEQ_BITS, (number + 1) << SEQ_BITS)


def normalize(text: str) -> str:
    """Return `text` in the form that is indexed. A query must be put in the same form."""
    text = unicodedata.normalize("NFKC", hash_chain.storable(text))
    text = text.replace("\0", " ").replace(WORD_BREAK, " ")
    return re.sub(_UNSPACED_CHARACTER, rf"{WORD_BREAK}\g<0>{WORD_BREAK}", text)


async def index_next_batch(database: Database) -> bool:
    """Index some of the entries that are not indexed yet. Return whether there may be more."""
    return await database.write(_index_next_batch, durable=False)


def remove_sessions(db: sqlite3.Connection, session_ids: list[str]) -> None:
    """Remove every trace of these sessions' words from the index."""
    if not _has_fts5(db):
        return
    _create_tables_if_missing(db)

    removed_rows = 0
    for session_id in session_ids:
        found = db.execute("SELECT number FROM search_sessions WHERE session = ?", (session_id,)).fetchone()
        if found is None:
            continue
        (number,) = found
        row_ids = row_ids_of_session(number)
        statement = "DELETE FROM search_words WHERE rowid >= ? AND rowid < ?"
        removed_rows += db.execute(statement, (row_ids.start, row_ids.stop)).rowcount
        db.execute("DELETE FROM search_sessions WHERE number = ?", (number,))

    if removed_rows:
        # Until the index is optimized, FTS5 only marks the words as deleted, and they stay in the file.
        db.execute("INSERT INTO search_words (search_words) VALUES ('optimize')")


def drop_index(db: sqlite3.Connection) -> None:
    """Drop the whole index, which needs far less disk space than `remove_sessions`. It is rebuilt on use."""
    if _has_fts5(db):
        for table in ("search_words", "search_sessions", "search_reached"):
            db.execute(f"DROP TABLE IF EXISTS {table}")


def _create_tables_if_missing(db: sqlite3.Connection) -> None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'search_reached'").fetchone():
        for statement in _CREATE_TABLES:
            db.execute(statement)


def _has_fts5(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')").fetchone()[0])


def _index_next_batch(db: sqlite3.Connection) -> bool:
    """Index the next entries past the one in `search_reached`. Return whether the batch was full."""
    if not _has_fts5(db):
        raise LedgerError("Search needs SQLite's FTS5, which this Python lacks. Install Talaria on another.")
    _create_tables_if_missing(db)

    query = """SELECT id, session, seq, kind, body FROM entries
        WHERE id > (SELECT coalesce(max(entry), 0) FROM search_reached) ORDER BY id LIMIT ?"""
    batch = db.execute(query, (_ENTRIES_PER_BATCH,)).fetchall()
    if not batch:
        return False

    session_numbers: dict[str, int] = {}
    index_rows = []
    for _, session_id, seq, kind, body in batch:
        if session_id not in session_numbers:
            session_numbers[session_id] = _assign_session_number(db, session_id)
        text = normalize(_searchable_text(kind, body))
        if text:
            row_id = row_ids_of_session(session_numbers[session_id]).start + seq
            index_rows.append((row_id, text))

    db.executemany("REPLACE INTO search_words (rowid, text) VALUES (?, ?)", sorted(index_rows))
    last_entry_id = batch[-1][0]
    db.execute("REPLACE INTO search_reached (rowid, entry) VALUES (1, ?)", (last_entry_id,))
    return len(batch) == _ENTRIES_PER_BATCH


def _assign_session_number(db: sqlite3.Connection, session_id: str) -> int:
    """Return the session's number in the index, giving it the next one if it has none."""
    db.execute("INSERT OR IGNORE INTO search_sessions (session) VALUES (?)", (session_id,))
    query = "SELECT number FROM search_sessions WHERE session = ?"
    return int(db.execute(query, (session_id,)).fetchone()[0])


def _searchable_text(kind: str, body: str) -> str:
    """Return the text of a stored entry that a search should find. Most kinds have none."""
    try:
        entry = entries.ENTRY_TYPES[kind].model_validate_json(body)
    except (KeyError, ValueError):
        return ""  # One damaged entry must not stop every search.

    match entry:
        case entries.Prompt(local=False, withdrawn=False):
            return entry.text()
        case entries.Reply() | entries.Result() | entries.Streamed():
            return entry.text
        case entries.Announced(card=card):
            return "\n".join([card.title, *map(_added_lines, card.diffs)])
    return ""


def _added_lines(diff: values.Diff) -> str:
    """Return the lines of the new text that appear nowhere in the old."""
    old_lines = set((diff.old or "").split("\n"))
    new_lines = (diff.new or "").split("\n")
    return "\n".join(line for line in new_lines if line not in old_lines)
