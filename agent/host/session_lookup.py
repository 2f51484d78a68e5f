"""Finds a stored session by the start of its id."""

from agent.base.errors import BadRequestError
from agent.host.host import Host
from sessions.ledger.errors import UnknownSessionError
from sessions.ledger.ledger import SessionRecord


async def find_session(host: Host, prefix: str) -> SessionRecord:
    ids = await host.ledger.ids_starting_with(prefix.strip().lower()) if prefix.strip() else []
    if not ids:
        raise UnknownSessionError(prefix)
    if len(ids) > 1:
        raise BadRequestError(f"More than one session begins with {prefix!r}: {', '.join(ids)}")
    return await host.ledger.get(ids[0])
