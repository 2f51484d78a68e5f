"""Full-text search of sessions.

The index is no part of the stored format. It is brought up to date between turns and by each search, so it
costs turns nothing, and a Python whose SQLite lacks FTS5 can still use the ledger.

A row's id is its session's number and then its entry's, so the index alone tells which sessions have a word.
"""

import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from sessions.ledger import entries, hash_chain, values
from sessions.ledger.database import Database
from sessions.ledger.errors import LedgerError

_TEXT = """fts5(text, tokenize="unicode61 remove_diacritics 2 categories 'L* N* M* Co'")"""
_TABLES = (
    "DROP TABLE IF EXISTS search_text",  # an earlier index, by entry
    "DROP TABLE IF EXISTS search_progress",
    f"CREATE VIRTUAL TABLE search_words USING {_TEXT}",
    "CREATE TABLE search_sessions (number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL UNIQUE)",
    "CREATE TABLE search_reached (entry INTEGER NOT NULL)",
)
_SHIFT = 32
_BATCH = 300  # entries in one transaction, so that turns are not kept waiting
_COMMON = 5_000  # rows that have a word
_ROWS_READ = 500  # for each common word, in sessions that may have only a longer one
_RANKED = 50  # sessions, the newest that match
_ROWS_RANKED = 10  # of each of those, shared among the words
_MOST_WORDS = 50
# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. Each character is made a
# word of its own, and a query becomes a phrase of them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_GAP = "\x1f"


@dataclass(frozen=True)
class SearchMatch:
    session: str
    seq: int
    kind: str
    excerpt: str


@dataclass(frozen=True)
class _Term:
    condition: str
    value: str

    @classmethod
    def of(cls, word: str) -> "_Term":
        if any(map(str.isalnum, word)):
            return cls("text MATCH ?1", '"{}"*'.format(word.replace('"', '""')))
        return cls("instr(text, ?1)", word)  # the index has no signs, such as -> or an emoji

    @property
    def is_sign(self) -> bool:
        return "MATCH" not in self.condition


class _Finder:
    """Finds one term in session after session, the newest first.

    FTS5 can seek a whole word, but to match a word's beginning it first gathers every row that does. So a
    common word is sought whole, and the few sessions that lack it are read.
    """

    def __init__(self, db: sqlite3.Connection, term: _Term) -> None:
        self._db, self._term = db, term
        self._whole = term.value if term.is_sign else term.value.removesuffix("*")
        query = "SELECT 1 FROM search_words WHERE text MATCH ? LIMIT 1 OFFSET ?"
        self.is_common = term.is_sign or bool(db.execute(query, (self._whole, _COMMON)).fetchone())
        self._may_read = _ROWS_READ
        self._all: sqlite3.Cursor | None = None
        self._next = 0  # of those; 0 after the last

    def rows_in(self, number: int) -> list[int]:
        low, high = number << _SHIFT, (number + 1) << _SHIFT
        if self._all is None:
            if self.is_common and (found := self._seek(low, high)) is not None:
                return found
            query = "SELECT rowid FROM search_words WHERE text MATCH ? AND rowid < ? ORDER BY rowid DESC"
            self._all, self._next = self._db.execute(query, (self._term.value, high)), high
        rows = []
        while self._next >= low:
            if self._next < high:
                rows.append(self._next)
            (self._next,) = next(self._all, (0,))
        return rows

    def close(self) -> None:
        if self._all:
            self._all.close()

    def _seek(self, low: int, high: int) -> list[int] | None:
        """None if too much would have to be read."""
        within = "rowid >= ?2 AND rowid < ?3 ORDER BY rowid DESC LIMIT ?4"
        query = f"SELECT rowid FROM search_words WHERE {self._term.condition} AND {within}"
        found = self._db.execute(query, (self._whole, low, high, _ROWS_RANKED)).fetchall()
        if not found and not self._term.is_sign:
            query = f"SELECT rowid, text FROM search_words WHERE {within}"
            texts = self._db.execute(query, (None, low, high, self._may_read)).fetchall()
            self._may_read -= len(texts) + 10  # an index costs something however little is in it
            if self._may_read <= 0:
                return None
            with _index_of(texts) as few:
                query = f"SELECT rowid FROM few WHERE text MATCH ?1 AND {within}"
                found = few.execute(query, (self._term.value, low, high, _ROWS_RANKED)).fetchall()
        return [row for (row,) in found]


async def search(
    database: Database, words: str, *, cwd: str | None = None, limit: int = 20
) -> list[SearchMatch]:
    """The best match in each of the newest sessions that have all the `words`, best first.

    No character is special.
    """
    while await index_next_batch(database):
        pass
    spelled = list(dict.fromkeys(_prepared(words).replace(_GAP, "\0").split()))[:_MOST_WORDS]
    terms = [_Term.of(word.replace("\0", _GAP)) for word in spelled]
    return await database.read(lambda db: _search(db, terms, cwd, limit)) if terms else []


async def index_next_batch(database: Database) -> bool:
    """One short step. Says whether more are needed."""
    return await database.write(_index_more, durable=False)


def forget(db: sqlite3.Connection, session_ids: list[str]) -> None:
    """Remove every trace of these sessions' words."""
    if not _has_fts5(db):
        return
    _make_tables(db)
    removed = 0
    for session in session_ids:
        for (number,) in db.execute(
            "SELECT number FROM search_sessions WHERE session = ?", (session,)
        ).fetchall():
            query = "DELETE FROM search_words WHERE rowid >= ? AND rowid < ?"
            removed += db.execute(query, (number << _SHIFT, (number + 1) << _SHIFT)).rowcount
            db.execute("DELETE FROM search_sessions WHERE number = ?", (number,))
    if removed:
        db.execute("INSERT INTO search_words (search_words) VALUES ('optimize')")  # or they are merely masked


def drop_index(db: sqlite3.Connection) -> None:
    """This needs far less disk space than `forget`. The index is built again when it is next needed."""
    if _has_fts5(db):
        for table in ("search_words", "search_sessions", "search_reached"):
            db.execute(f"DROP TABLE IF EXISTS {table}")


def _make_tables(db: sqlite3.Connection) -> None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'search_reached'").fetchone():
        for statement in _TABLES:
            db.execute(statement)


def _has_fts5(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')").fetchone()[0])


def _index_more(db: sqlite3.Connection) -> bool:
    if not _has_fts5(db):
        raise LedgerError("Search needs SQLite's FTS5, which this Python lacks. Install Talaria on another.")
    _make_tables(db)
    rows = db.execute(
        """SELECT id, session, seq, kind, body FROM entries
        WHERE id > (SELECT coalesce(max(entry), 0) FROM search_reached) ORDER BY id LIMIT ?""",
        (_BATCH,),
    ).fetchall()
    numbers = {}
    for session in dict.fromkeys(row[1] for row in rows):
        db.execute("INSERT OR IGNORE INTO search_sessions (session) VALUES (?)", (session,))
        query = "SELECT number FROM search_sessions WHERE session = ?"
        numbers[session] = db.execute(query, (session,)).fetchone()[0]
    texts = sorted((numbers[s] << _SHIFT | seq, _prepared(_text_of(*rest))) for _, s, seq, *rest in rows)
    db.executemany("REPLACE INTO search_words (rowid, text) VALUES (?, ?)", [row for row in texts if row[1]])
    if rows:
        db.execute("REPLACE INTO search_reached (rowid, entry) VALUES (1, ?)", (rows[-1][0],))
    return len(rows) == _BATCH


def _text_of(kind: str, body: str) -> str:
    try:
        entry = entries.ENTRY_TYPES[kind].model_validate_json(body)
    except (KeyError, ValueError):  # one damaged entry must not stop every search
        return ""
    match entry:
        case entries.Prompt(local=False, withdrawn=False):
            return entry.text()
        case entries.Reply() | entries.Result() | entries.Streamed():
            return entry.text
        case entries.Announced(card=card):
            return "\n".join([card.title, *map(_added_lines, card.diffs)])
    return ""


def _added_lines(diff: values.Diff) -> str:
    old = set((diff.old or "").split("\n"))
    return "\n".join(line for line in (diff.new or "").split("\n") if line not in old)


def _prepared(text: str) -> str:
    text = unicodedata.normalize("NFKC", hash_chain.storable(text)).replace("\0", " ").replace(_GAP, " ")
    return _UNSPACED.sub(rf"{_GAP}\g<0>{_GAP}", text)


def _search(db: sqlite3.Connection, terms: list[_Term], cwd: str | None, limit: int) -> list[SearchMatch]:
    query = """SELECT number FROM search_sessions
        WHERE ?1 IS NULL OR session IN (SELECT id FROM sessions WHERE cwd = ?1) ORDER BY number DESC"""
    found: list[list[int]] = []
    with ExitStack() as cursors:
        longest_first = sorted(terms, key=lambda term: -len(term.value))
        finders = [cursors.enter_context(closing(_Finder(db, term))) for term in longest_first]
        finders.sort(key=lambda finder: finder.is_common)
        for (number,) in cursors.enter_context(
            closing(db.execute(query, (cwd and hash_chain.storable(cwd),)))
        ):
            if rows := _rows_with_all(finders, number):
                found.append(rows)
            if len(found) >= max(limit, _RANKED):
                break
    return _ranked(db, terms, [row for rows in found for row in rows])[:limit]


def _rows_with_all(finders: list[_Finder], number: int) -> list[int]:
    """Some rows for each term, or none if the session lacks one, whose finder is then asked first."""
    rows = []
    for place, finder in enumerate(finders):
        if not (more := finder.rows_in(number)):
            finders.insert(0, finders.pop(place))
            return []
        rows += more[: max(_ROWS_RANKED // len(finders), 1)]
    return rows


@contextmanager
def _index_of(texts: Iterable[tuple[int, str]]) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as few:
        few.execute(f"CREATE VIRTUAL TABLE few USING {_TEXT}")
        few.executemany("INSERT INTO few (rowid, text) VALUES (?, ?)", texts)
        yield few


def _ranked(db: sqlite3.Connection, terms: list[_Term], rows: list[int]) -> list[SearchMatch]:
    """In an index of those rows alone, since ranking in the whole one would read all that has each word."""
    query = "SELECT rowid, text FROM search_words WHERE rowid IN (SELECT value FROM json_each(?))"
    phrases, best = " OR ".join(term.value for term in terms if not term.is_sign), dict[int, SearchMatch]()
    condition, value = ("text MATCH ?1", phrases) if phrases else (terms[0].condition, terms[0].value)
    excerpt = (
        "snippet(few, 0, '', '', '…', 24)" if phrases else "substr(text, max(instr(text, ?1) - 60, 1), 160)"
    )
    order = "rank, rowid DESC" if phrases else "rowid DESC"
    with _index_of(db.execute(query, (json.dumps(rows),))) as few:
        for (row,) in few.execute(f"SELECT rowid FROM few WHERE {condition} ORDER BY {order}", (value,)):
            if (number := row >> _SHIFT) in best:
                continue
            place = db.execute(
                "SELECT session, seq, kind FROM search_sessions JOIN entries USING (session) "
                "WHERE number = ? AND seq = ?",
                (number, row - (number << _SHIFT)),
            ).fetchone()
            (text,) = few.execute(
                f"SELECT {excerpt} FROM few WHERE {condition} AND rowid = ?2", (value, row)
            ).fetchone()
            if place:
                session, seq, kind = place
                best[number] = SearchMatch(session, seq, kind, " ".join(text.replace(_GAP, "").split())[:400])
    return list(best.values())
