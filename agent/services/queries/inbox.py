"""Finds and describes the items that webhooks have brought."""

from agent.base.errors import BadRequestError
from agent.host.host import Host
from sessions.stores.inbox import InboxContent, InboxItem, InboxStore, UnknownItemError


def describe_item(item: InboxItem, content: InboxContent | None) -> dict[str, object]:
    """The JSON form of an inbox item, without its payload."""
    return {
        "id": item.id,
        "route": item.route,
        "received": item.received,
        "event": content.event if content else None,
        "state": item.state,
        "rule": item.outcome.rule,
        "job": item.job if item.state == "job" else None,
        "triage": item.job if item.state == "triage" else item.outcome.triage,
        "reason": item.outcome.reason or None,
    }


async def find_item(host: Host, prefix: str) -> InboxItem:
    """The one inbox item whose id starts with `prefix`. Raises if there is none, or more than one."""
    start = prefix.strip().lower()
    items = await InboxStore(host.ledger).starting_with(start) if start else []
    if not items:
        raise UnknownItemError(prefix)
    if len(items) > 1:
        ids = ", ".join(item.id for item in items)
        raise BadRequestError(f"More than one item begins with {prefix!r}: {ids}")
    return items[0]
