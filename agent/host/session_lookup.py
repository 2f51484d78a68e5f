"""Finds a stored session by the start of its id."""

from agent.base.errors import BadRequestError
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.ledger import Ledger, SessionRecord


async def find_session(ledger: Ledger, prefix: str) -> SessionRecord:
    """The one session whose id begins with `prefix`. Raises an error if there is none, or more than one."""
    id_start = prefix.strip().lower()
    ids = await ledger.ids_starting_with(id_start) if id_start else []
    if not ids:
        raise UnknownSessionError(prefix)
    if len(ids) > 1:
        raise BadRequestError(f"More than one session begins with {prefix!r}: {', '.join(ids)}")
    return await ledger.get(ids[0])
