"""Changes to memory or to a skill that wait for the user, and what the user decided."""

import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Literal

from sessions.ledger.database import Database
from sessions.ledger.hash_chain import now, storable

Kind = Literal["memory", "skill"]
Status = Literal["pending", "approved", "rejected"]

_SELECT = (
    "SELECT id, kind, scope, subject, old, new, session, created, status, decided, decided_by FROM proposals"
)


@dataclass(frozen=True)
class Proposal:
    id: str
    kind: Kind
    scope: str
    subject: str  # what it changes: a memory's id, or a skill's name
    old: str | None  # None: the subject is new
    new: str | None  # None: the subject is removed
    session: str | None  # that proposed it
    created: str
    status: Status = "pending"
    decided: str | None = None  # when
    decided_by: str | None = None


class ProposalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self, kind: Kind, scope: str, subject: str, old: str | None, new: str | None, session: str | None
    ) -> Proposal:
        """A pending proposal. If the same one is pending already, that is returned."""
        change = (kind, storable(scope), storable(subject), old and storable(old), new and storable(new))

        def transaction(db: sqlite3.Connection) -> Proposal:
            same = "status = 'pending' AND kind = ? AND scope = ? AND subject = ? AND old IS ? AND new IS ?"
            if row := db.execute(f"{_SELECT} WHERE {same}", change).fetchone():
                return Proposal(*row)
            proposal = Proposal(f"p{secrets.token_hex(4)}", *change, session, now())
            db.execute("INSERT INTO proposals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(proposal))
            return proposal

        return await self._database.write(transaction)

    async def get(self, proposal_id: str) -> Proposal | None:
        return await self._database.read(lambda db: _select(db, proposal_id))

    async def pending(self, kind: Kind) -> list[Proposal]:
        return await self.with_status(kind, "pending")

    async def with_status(self, kind: Kind, status: Status) -> list[Proposal]:
        """Oldest first."""
        query = f"{_SELECT} WHERE kind = ? AND status = ? ORDER BY rowid"
        return await self._database.read(
            lambda db: [Proposal(*row) for row in db.execute(query, (kind, status))]
        )

    async def decide(
        self,
        proposal_id: str,
        status: Literal["approved", "rejected"],
        by: str,
        apply: Callable[[sqlite3.Connection, Proposal], object] | None = None,
    ) -> bool:
        """False, and nothing is done, unless it was pending: of two who decide, the first counts.

        `apply` makes the change, on the ledger's thread and under its write lock. If that raises, the
        proposal stays pending.
        """

        def transaction(db: sqlite3.Connection) -> bool:
            proposal = _select(db, proposal_id)
            if proposal is None or proposal.status != "pending":
                return False
            query = "UPDATE proposals SET status = ?, decided = ?, decided_by = ? WHERE id = ?"
            db.execute(query, (status, now(), storable(by), proposal.id))
            if apply:
                apply(db, proposal)
            return True

        return await self._database.write(transaction)


def _select(db: sqlite3.Connection, proposal_id: str) -> Proposal | None:
    row = db.execute(f"{_SELECT} WHERE id = ?", (storable(proposal_id),)).fetchone()
    return Proposal(*row) if row else None
