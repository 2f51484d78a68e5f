"""Stores what the user has let the agent remember, with a record of every change and every use.

Each memory has a scope, which is "user", "project:PATH" or "crew:NAME:PATH". A provider is an outside memory
service. It can hold copies of our memories, and can supply memories of its own.
"""

import secrets
import sqlite3
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sessions.ledger.database import Database
from sessions.ledger.errors import LedgerError
from sessions.ledger.hash_chain import now, storable
from sessions.ledger.values import escape_path, unescape_path
from sessions.stores.proposals import Proposal, ProposalStore

How = Literal["frozen", "recalled", "compared"]

USER_SCOPE = "user"


class MemoryEditError(LedgerError):
    """A change to memory cannot be made. Nothing was stored."""


class StaleMemoryEditError(MemoryEditError):
    """Memory is no longer as it was when the change was proposed."""


def project_scope(project: str, crew: str = "") -> str:
    """Return the scope of a project, or of a crew in it. `project` must have its symlinks resolved."""
    return f"crew:{crew}:{escape_path(project)}" if crew else f"project:{escape_path(project)}"


def scope_label(scope: str) -> str:
    """Return a scope's name for the user: `user`, `project` or `crew NAME`."""
    kind, _, rest = scope.partition(":")
    if kind != "crew":
        return kind

    crew_name, _, _path = rest.partition(":")
    return f"crew {crew_name}"


def project_of_scope(scope: str) -> str | None:
    """Return the path of the project that `scope` belongs to, or None for the user's scope."""
    if scope == USER_SCOPE:
        return None

    fields_before_path = 2 if scope.startswith("crew:") else 1
    return unescape_path(scope.split(":", fields_before_path)[-1])


class Fact(NamedTuple):
    """One memory."""

    id: str  # If a provider supplied the memory, this is "PROVIDER:KEY".
    scope: str
    text: str
    created: str = ""
    updated: str = ""

    @property
    def source(self) -> str:
        """The name of the provider that supplied the memory, or '' if none did."""
        provider, colon, _key = self.id.partition(":")
        return provider if colon else ""


class MemoryEdit(NamedTuple):
    """A request to add, replace or forget a memory."""

    scope: str
    memory: str  # This is the memory's id, and is empty for a new one.
    old: str | None
    new: str | None  # None forgets the memory.


class MemoryChange(NamedTuple):
    """The record of an edit that was made."""

    time: str
    memory: str
    scope: str
    old: str | None
    new: str | None
    who: str
    session: str | None  # This session proposed the edit.


class MemoryUse(NamedTuple):
    """The record that a session gave a memory to a model."""

    time: str
    memory: str
    scope: str
    text: str | None  # This is kept only for a provider's memory, whose text no MemoryChange holds.
    how: How
    session: str


class ProviderCopy(NamedTuple):
    """The record that a provider holds the text of a memory, under its own `key`."""

    provider: str
    key: str
    memory: str
    scope: str
    text: str


class MemoryStore:
    """The memories and their history. Wherever `scopes` is None, it stands for all scopes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def facts(self, scopes: Sequence[str] | None = None) -> list[Fact]:
        """List the memories in `scopes`, the most recently changed first."""
        query = f"""SELECT id, scope, text, created, updated FROM memories
            WHERE {_scope_condition(scopes)} ORDER BY updated DESC, id"""
        return [Fact(*row) for row in await self._select(query, scopes or ())]

    async def scopes_in(self, project: str) -> list[str]:
        """List the user's scope, the project's, and those of its crews that ever had a memory or proposal."""
        query = "SELECT scope FROM memory_changes UNION SELECT scope FROM proposals WHERE kind = 'memory'"
        used_scopes = [scope for (scope,) in await self._select(query) if project_of_scope(scope) == project]
        return list(dict.fromkeys([USER_SCOPE, project_scope(project), *used_scopes]))

    async def get(self, memory_id: str) -> Fact | None:
        """Return a memory by its id. One that a provider supplied is returned as it was last used."""
        return await self._database.read(lambda db: _select_fact(db, storable(memory_id)))

    async def check(self, edit: MemoryEdit, max_per_scope: int) -> None:
        """Raise MemoryEditError if `edit` could not be made now. Nothing is changed."""
        await self._database.read(lambda db: _check_edit(db, edit, max_per_scope))

    async def change(self, edit: MemoryEdit, max_per_scope: int, who: str) -> MemoryChange:
        """Make `edit` and record `who` made it. Raises MemoryEditError."""
        return await self._database.write(lambda db: _apply_edit(db, edit, max_per_scope, who, None))

    async def approve(self, proposal_id: str, max_per_scope: int, by: str) -> MemoryChange | None:
        """Approve a proposal and make its edit, both or neither. Return None if it was not pending."""
        changes: list[MemoryChange] = []

        def apply(db: sqlite3.Connection, proposal: Proposal) -> None:
            changes.append(_apply_edit(db, edit_from_proposal(proposal), max_per_scope, by, proposal.session))

        was_pending = await ProposalStore(self._database).decide(proposal_id, "approved", by, apply)
        return changes[0] if was_pending else None

    async def changes(self, scopes: Sequence[str] | None = None) -> list[MemoryChange]:
        """List every edit that was made in `scopes`, oldest first."""
        query = f"""SELECT time, memory, scope, old, new, who, session FROM memory_changes
            WHERE {_scope_condition(scopes)} ORDER BY id"""
        return [MemoryChange(*row) for row in await self._select(query, scopes or ())]

    async def record_uses(self, facts: Sequence[Fact], how: How, session: str) -> None:
        """Record that `session` gave these memories to a model."""
        if not facts:
            return

        uses = []
        for fact in facts:
            text = fact.text if fact.source else None
            uses.append(MemoryUse(now(), fact.id, fact.scope, text, how, session))
        statement = "INSERT INTO memory_uses VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        await self._database.write(lambda db: db.executemany(statement, uses).rowcount)

    async def uses(self, scopes: Sequence[str] | None = None) -> list[MemoryUse]:
        """List every use of a memory in `scopes`, oldest first."""
        query = f"""SELECT time, memory, scope, text, how, session FROM memory_uses
            WHERE {_scope_condition(scopes)} ORDER BY id"""
        return [MemoryUse(*row) for row in await self._database.fetch_all(query, scopes or ())]

    async def copies(self, provider: str, scopes: Sequence[str]) -> list[ProviderCopy]:
        """List what `provider` is known to hold in `scopes`."""
        query = (
            f"SELECT provider, key, memory, scope, text FROM memory_copies WHERE {_scope_condition(scopes)}"
        )
        copies = [ProviderCopy(*row) for row in await self._select(query, scopes)]
        return [copy for copy in copies if copy.provider == provider]

    async def record_copy(self, copy: ProviderCopy) -> None:
        """Record that the provider now holds `copy`."""
        await self._database.write(lambda db: _insert_copy(db, copy))

    async def remove_copy(self, copy: ProviderCopy) -> None:
        """Record that the provider no longer holds `copy`."""
        statement = "DELETE FROM memory_copies WHERE provider = ? AND key = ?"
        await self._database.execute(statement, (copy.provider, copy.key))

    async def _select(self, query: str, parameters: Sequence[str] = ()) -> list[Any]:
        return await self._database.read(lambda db: db.execute(query, parameters).fetchall())


def edit_from_proposal(proposal: Proposal) -> MemoryEdit:
    return MemoryEdit(proposal.scope, proposal.subject, proposal.old, proposal.new)


def _scope_condition(scopes: Sequence[str] | None) -> str:
    """Return an SQL condition with one placeholder for each scope. For None, it matches every row."""
    if scopes is None:
        return "TRUE"

    placeholders = ", ".join("?" * len(scopes))
    return f"scope IN ({placeholders})"


def _apply_edit(
    db: sqlite3.Connection, edit: MemoryEdit, max_per_scope: int, who: str, session: str | None
) -> MemoryChange:
    """Check the edit, make it, and record it. Raises MemoryEditError."""
    _check_edit(db, edit, max_per_scope)
    time = now()
    memory_id = edit.memory or f"m{secrets.token_hex(4)}"

    provider, _, provider_key = memory_id.partition(":")
    if provider_key:
        # A provider's memory can only be forgotten. The next sync drops a copy that matches no memory.
        _insert_copy(db, ProviderCopy(provider, provider_key, memory_id, edit.scope, edit.old or ""))
    elif edit.new is None:
        db.execute("DELETE FROM memories WHERE id = ?", (memory_id,))
    elif edit.memory:
        db.execute("UPDATE memories SET text = ?, updated = ? WHERE id = ?", (edit.new, time, memory_id))
    else:
        db.execute(
            "INSERT INTO memories VALUES (?, ?, ?, ?, ?)", (memory_id, edit.scope, edit.new, time, time)
        )

    change = MemoryChange(time, memory_id, edit.scope, edit.old, edit.new, storable(who), session)
    db.execute("INSERT INTO memory_changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", change)
    return change


def _check_edit(db: sqlite3.Connection, edit: MemoryEdit, max_per_scope: int) -> None:
    """Raise MemoryEditError for a stale edit, a rewrite of a provider's memory, a repeat, or a full scope."""
    if edit.memory:
        fact = _select_fact(db, edit.memory)
        if fact is None or fact.text != edit.old:
            fate = "changed" if fact else "forgotten"
            raise StaleMemoryEditError(
                f"Memory {edit.memory} has been {fate} meanwhile, and is left as it is."
            )
        if fact.source and edit.new is not None:
            raise MemoryEditError(f"{fact.id} is from {fact.source}. Remove it, and add a new one.")

    ids_by_text = dict(db.execute("SELECT text, id FROM memories WHERE scope = ?", (edit.scope,)).fetchall())
    if edit.new in ids_by_text:
        raise StaleMemoryEditError(f"That is remembered already, as {ids_by_text[edit.new]}.")
    if not edit.memory and len(ids_by_text) >= max_per_scope:
        raise MemoryEditError(
            f"The {scope_label(edit.scope)} memory is full: it holds {len(ids_by_text):,}. "
            "Forget or replace one, or raise the setting memory.most_per_scope."
        )


def _select_fact(db: sqlite3.Connection, memory_id: str) -> Fact | None:
    """Return a memory by its id. A provider's is read from its last use, unless it was forgotten since."""
    is_from_provider = ":" in memory_id
    if is_from_provider:
        query = """SELECT memory, scope, text FROM memory_uses WHERE memory = ?1
            AND NOT EXISTS (SELECT 1 FROM memory_changes WHERE memory = ?1) ORDER BY id DESC"""
    else:
        query = "SELECT id, scope, text, created, updated FROM memories WHERE id = ?"

    row = db.execute(query, (memory_id,)).fetchone()
    return Fact(*row) if row else None


def _insert_copy(db: sqlite3.Connection, copy: ProviderCopy) -> None:
    db.execute("REPLACE INTO memory_copies VALUES (?, ?, ?, ?, ?)", copy)
