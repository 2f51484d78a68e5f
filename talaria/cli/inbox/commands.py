"""Lists, shows and retries the items that webhooks have brought, and stores a webhook's secret."""

import asyncio
import json

from agent.base.errors import AgentError, BadRequestError
from agent.host.host import Host
from agent.services.inbox.secrets import store_route_secret
from agent.services.queries.inbox import describe_item, find_item
from agent.transcript.visible_text import visible
from sessions.stores.inbox import InboxItem, InboxOutcome, InboxStore
from talaria.terminal.output import local_time, print_json, print_status
from talaria.terminal.user_input import ask_for_secret
from tools.web.untrusted_text import one_line

_MAX_EVENT_CHARS = 40
_MAX_OUTCOME_CHARS = 100
_MAX_FIELD_CHARS = 1_000


async def list_items(
    host: Host, route: str | None, state: str | None, limit: int | None, *, as_json: bool
) -> None:
    inbox = InboxStore(host.ledger)
    items = await inbox.recent(route=route and route.strip().lower(), state=state, limit=limit or -1)
    rows = [describe_item(item, await inbox.content(item.id)) for item in items]
    if as_json:
        print_json(rows)
        return

    for item, row in zip(items, rows, strict=True):
        print(_item_line(item, str(row["event"] or "-")))
    if not items:
        print_status("There are no such items." if route or state else "The inbox is empty.")
    elif any(item.state == "new" for item in items):
        print_status("New items wait for `talaria worker`.")


def _item_line(item: InboxItem, event: str) -> str:
    outcome = " ".join(filter(None, [item.job, item.outcome.rule, item.outcome.reason]))
    columns = [
        item.id,
        local_time(item.received),
        f"{item.state:7}",
        item.route,
        one_line(event, _MAX_EVENT_CHARS),
        one_line(outcome, _MAX_OUTCOME_CHARS),
    ]
    return visible("  ".join(columns)).rstrip()


async def show_item(host: Host, prefix: str, *, as_json: bool) -> None:
    item = await find_item(host, prefix)
    content = await InboxStore(host.ledger).content(item.id)
    fields = describe_item(item, content)
    payload = content.payload if content else None
    if as_json:
        print_json({**fields, "payload": payload})
        return

    for name, value in fields.items():
        if value:
            print(visible(f"{name + ':':10}{one_line(str(value), _MAX_FIELD_CHARS)}"))
    print(f"\n{visible(json.dumps(payload, indent=2, ensure_ascii=False))}")


async def retry_item(host: Host, prefix: str) -> None:
    """Mark a failed or ignored item as new, so that a worker sorts it again."""
    item = await find_item(host, prefix)
    if item.state == "job":
        raise AgentError(f"{item.id} is a job already. See it with: talaria jobs show {item.job}")

    can_retry = item.state in ("failed", "ignored")
    was_reset = can_retry and await InboxStore(host.ledger).set_state(item, "new", InboxOutcome())
    if not was_reset:
        raise AgentError(f"{item.id} is still to be sorted, which `talaria worker` does.")
    print_status(f"{item.id} will be sorted again, by the rules as they are then.")


async def set_secret(host: Host, name: str) -> None:
    """Ask for a webhook's secret, and store it with the other credentials."""
    name = name.strip().lower()
    webhooks = (await host.settings()).settings.webhooks
    if name not in webhooks:
        raise BadRequestError(
            f"There is no webhook {name[:60]!a}. Add [webhooks.NAME] to {host.home.config}."
        )

    location = await asyncio.to_thread(store_route_secret, name, ask_for_secret(name), host.credentials)
    print_status(f"The secret is stored in {location}. Restart `talaria serve` to use it.")
    variable = webhooks[name].secret_variable_for(name)
    if host.environ.get(variable, "").strip():
        print_status(f"{variable} is set, and takes its place until you unset it.")
