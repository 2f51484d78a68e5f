"""Stores proposed changes to a memory or a skill, which wait for the user, and what the user decided."""

import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Literal

from sessions.ledger.database import Database
from sessions.ledger.hash_chain import now, storable

Kind = Literal["memory", "skill"]
Status = Literal["pending", "approved", "rejected"]

_SELECT_PROPOSALS = (
    "SELECT id, kind, scope, subject, old, new, session, created, status, decided, decided_by FROM proposals"
)


@dataclass(frozen=True)
class Proposal:
    """A row of the `proposals` table."""

    id: str
    kind: Kind
    scope: str
    subject: str  # This is the id of the memory, or the name of the skill, to change.
    old: str | None  # None means that the subject is new.
    new: str | None  # None means that the subject is to be removed.
    session: str | None  # This session made the proposal.
    created: str
    status: Status = "pending"
    decided: str | None = None  # The user decided at this time.
    decided_by: str | None = None


class ProposalStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self, kind: Kind, scope: str, subject: str, old: str | None, new: str | None, session: str | None
    ) -> Proposal:
        """Store and return a pending proposal. If the same one is pending already, return that instead."""
        stored_old = None if old is None else storable(old)
        stored_new = None if new is None else storable(new)
        change = (kind, storable(scope), storable(subject), stored_old, stored_new)

        def transaction(db: sqlite3.Connection) -> Proposal:
            same = "status = 'pending' AND kind = ? AND scope = ? AND subject = ? AND old IS ? AND new IS ?"
            existing = db.execute(f"{_SELECT_PROPOSALS} WHERE {same}", change).fetchone()
            if existing:
                return Proposal(*existing)

            proposal = Proposal(f"p{secrets.token_hex(4)}", *change, session, now())
            db.execute("INSERT INTO proposals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(proposal))
            return proposal

        return await self._database.write(transaction)

    async def get(self, proposal_id: str) -> Proposal | None:
        return await self._database.read(lambda db: _select_proposal(db, proposal_id))

    async def pending(self, kind: Kind) -> list[Proposal]:
        return await self.with_status(kind, "pending")

    async def with_status(self, kind: Kind, status: Status) -> list[Proposal]:
        """List the proposals of one kind that have this status, oldest first."""
        query = f"{_SELECT_PROPOSALS} WHERE kind = ? AND status = ? ORDER BY rowid"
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
        """Record the decision on a proposal. Return False, and do nothing, if it is no longer pending.

        `apply` makes the change, on the writer's thread and under its write lock. If that raises, the
        proposal stays pending.
        """

        def transaction(db: sqlite3.Connection) -> bool:
            proposal = _select_proposal(db, proposal_id)
            if proposal is None or proposal.status != "pending":
                return False

            statement = "UPDATE proposals SET status = ?, decided = ?, decided_by = ? WHERE id = ?"
            db.execute(statement, (status, now(), storable(by), proposal.id))
            if apply:
                apply(db, proposal)
            return True

        return await self._database.write(transaction)


def _select_proposal(db: sqlite3.Connection, proposal_id: str) -> Proposal | None:
    row = db.execute(f"{_SELECT_PROPOSALS} WHERE id = ?", (storable(proposal_id),)).fetchone()
    return Proposal(*row) if row else None
