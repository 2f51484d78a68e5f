"""What the user has let the agent remember, with the record of every change and every use."""

import secrets
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from sessions.ledger.database import Database
from sessions.ledger.errors import LedgerError
from sessions.ledger.hash_chain import now, storable
from sessions.ledger.values import escape_path, unescape_path
from sessions.stores.proposals import Proposal, ProposalStore

T = TypeVar("T")
How = Literal["frozen", "recalled", "compared"]

USER_SCOPE = "user"


class MemoryEditError(LedgerError):
    """A change to memory cannot be made. Nothing was stored."""


class StaleMemoryEditError(MemoryEditError):
    """Memory is no longer as it was when the change was proposed."""


def project_scope(project: str, crew: str = "") -> str:
    """`project` is a real path."""
    return f"crew:{crew}:{escape_path(project)}" if crew else f"project:{escape_path(project)}"


def scope_label(scope: str) -> str:
    """`user`, `project` or `crew NAME`."""
    kind, _, rest = scope.partition(":")
    return f"crew {rest.partition(':')[0]}" if kind == "crew" else kind


def project_of_scope(scope: str) -> str | None:
    return None if scope == USER_SCOPE else unescape_path(scope.split(":", 1 + scope.startswith("crew:"))[-1])


class Fact(NamedTuple):
    id: str  # of one that a provider supplied: its name, a colon and its key
    scope: str
    text: str
    created: str = ""
    updated: str = ""

    @property
    def source(self) -> str:
        """The provider that supplied it, if one did."""
        return self.id.partition(":")[0] if ":" in self.id else ""


class MemoryEdit(NamedTuple):
    scope: str
    memory: str  # empty for a new one
    old: str | None
    new: str | None


class MemoryChange(NamedTuple):
    time: str
    memory: str
    scope: str
    old: str | None
    new: str | None
    who: str
    session: str | None  # that proposed it


class MemoryUse(NamedTuple):
    time: str
    memory: str
    scope: str
    text: str | None  # only of what a provider supplied, since no change holds that
    how: How
    session: str


class ProviderCopy(NamedTuple):
    """A text that a provider holds."""

    provider: str
    key: str
    memory: str
    scope: str
    text: str


class MemoryStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def facts(self, scopes: Sequence[str] | None = None) -> list[Fact]:
        """The latest first. None stands for all scopes."""
        query = "SELECT id, scope, text, created, updated FROM memories WHERE {} ORDER BY updated DESC, id"
        return await self._rows(Fact, query, scopes)

    async def scopes_in(self, project: str) -> list[str]:
        """The user's, the project's, and those of its crews that have ever been proposed or held anything."""
        query = "SELECT scope FROM memory_changes UNION SELECT scope FROM proposals WHERE kind = 'memory'"
        known = await self._database.read(lambda db: [row[0] for row in db.execute(query)])
        return list(
            dict.fromkeys(
                [USER_SCOPE, project_scope(project), *(s for s in known if project_of_scope(s) == project)]
            )
        )

    async def get(self, memory_id: str) -> Fact | None:
        """Also one that a provider has supplied, as it was last used."""
        return await self._database.read(lambda db: _select(db, storable(memory_id)))

    async def check(self, edit: MemoryEdit, most: int) -> None:
        await self._database.read(lambda db: _check(db, edit, most))

    async def change(self, edit: MemoryEdit, most: int, who: str) -> MemoryChange:
        return await self._database.write(lambda db: _apply(db, edit, most, who, None))

    async def approve(self, proposal_id: str, most: int, by: str) -> MemoryChange | None:
        """Decide it and make its change, both or neither. None if it was not pending."""
        made: list[MemoryChange] = []

        def make(db: sqlite3.Connection, proposal: Proposal) -> None:
            made.append(_apply(db, edit_from_proposal(proposal), most, by, proposal.session))

        return (
            made[0] if await ProposalStore(self._database).decide(proposal_id, "approved", by, make) else None
        )

    async def changes(self, scopes: Sequence[str] | None = None) -> list[MemoryChange]:
        query = "SELECT time, memory, scope, old, new, who, session FROM memory_changes WHERE {} ORDER BY id"
        return await self._rows(MemoryChange, query, scopes)

    async def record_uses(self, facts: Sequence[Fact], how: How, session: str) -> None:
        rows = [(now(), f.id, f.scope, f.text if f.source else None, how, session) for f in facts]
        if rows:
            query = "INSERT INTO memory_uses VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            await self._database.write(lambda db: db.executemany(query, rows).rowcount)

    async def uses(self, scopes: Sequence[str] | None = None) -> list[MemoryUse]:
        query = "SELECT time, memory, scope, text, how, session FROM memory_uses WHERE {} ORDER BY id"
        return await self._rows(MemoryUse, query, scopes)

    async def copies(self, provider: str, scopes: Sequence[str]) -> list[ProviderCopy]:
        query = "SELECT provider, key, memory, scope, text FROM memory_copies WHERE {}"
        return [copy for copy in await self._rows(ProviderCopy, query, scopes) if copy.provider == provider]

    async def record_copy(self, copy: ProviderCopy) -> None:
        await self._database.write(lambda db: _note_copy(db, copy))

    async def remove_copy(self, copy: ProviderCopy) -> None:
        query = "DELETE FROM memory_copies WHERE provider = ? AND key = ?"
        await self._database.write(lambda db: db.execute(query, (copy.provider, copy.key)).rowcount)

    async def _rows(self, shape: Callable[..., T], query: str, scopes: Sequence[str] | None) -> list[T]:
        values: Sequence[Any] = scopes or ()
        query = query.format("1" if scopes is None else f"scope IN ({', '.join('?' * len(scopes))})")
        return await self._database.read(lambda db: [shape(*row) for row in db.execute(query, values)])


def edit_from_proposal(proposal: Proposal) -> MemoryEdit:
    return MemoryEdit(proposal.scope, proposal.subject, proposal.old, proposal.new)


def _apply(
    db: sqlite3.Connection, edit: MemoryEdit, most: int, who: str, session: str | None
) -> MemoryChange:
    """Make the change and record it. A scope holds at `most` that many. Raises UnfitMemoryError."""
    _check(db, edit, most)
    time, memory = now(), edit.memory or f"m{secrets.token_hex(4)}"
    provider, _, key = memory.partition(":")
    if key:  # a copy that matches no memory is one that the provider is to drop
        _note_copy(db, ProviderCopy(provider, key, memory, edit.scope, edit.old or ""))
    elif edit.new is None:
        db.execute("DELETE FROM memories WHERE id = ?", (memory,))
    elif edit.memory:
        db.execute("UPDATE memories SET text = ?, updated = ? WHERE id = ?", (edit.new, time, memory))
    else:
        db.execute("INSERT INTO memories VALUES (?, ?, ?, ?, ?)", (memory, edit.scope, edit.new, time, time))
    change = MemoryChange(time, memory, edit.scope, edit.old, edit.new, storable(who), session)
    db.execute("INSERT INTO memory_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", change)
    return change


def _check(db: sqlite3.Connection, edit: MemoryEdit, most: int) -> None:
    if edit.memory:
        fact = _select(db, edit.memory)
        if fact is None or fact.text != edit.old:
            fate = "changed" if fact else "forgotten"
            raise StaleMemoryEditError(
                f"Memory {edit.memory} has been {fate} meanwhile, and is left as it is."
            )
        if fact.source and edit.new is not None:
            raise MemoryEditError(f"{fact.id} is from {fact.source}. Remove it, and add a new one.")
    texts = dict(db.execute("SELECT text, id FROM memories WHERE scope = ?", (edit.scope,)).fetchall())
    if edit.new in texts:
        raise StaleMemoryEditError(f"That is remembered already, as {texts[edit.new]}.")
    if not edit.memory and len(texts) >= most:
        raise MemoryEditError(
            f"The {scope_label(edit.scope)} memory is full: it holds {len(texts):,}. "
            "Forget or replace one, or raise the setting memory.most_per_scope."
        )


def _select(db: sqlite3.Connection, memory_id: str) -> Fact | None:
    query = "SELECT id, scope, text, created, updated FROM memories WHERE id = ?"
    if ":" in memory_id:
        query = """SELECT memory, scope, text FROM memory_uses WHERE memory = ?1
            AND NOT EXISTS (SELECT 1 FROM memory_changes WHERE memory = ?1) ORDER BY id DESC"""
    row = db.execute(query, (memory_id,)).fetchone()
    return Fact(*row) if row else None


def _note_copy(db: sqlite3.Connection, copy: ProviderCopy) -> None:
    db.execute("REPLACE INTO memory_copies VALUES (?, ?, ?, ?, ?)", copy)
