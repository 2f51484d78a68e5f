"""`talaria inbox`: what webhooks have brought, and what became of it."""

import asyncio
import getpass
import json
import sys
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError
from agent.host.host import Host
from agent.services.inbox.secrets import store_route_secret
from sessions.stores.inbox import InboxContent, InboxItem, InboxOutcome, InboxStore, UnknownItemError
from talaria.cli.ledger.sessions import local_time, read_text
from talaria.terminal.output import visible
from tools.web.untrusted_text import one_line


def describe_item(item: InboxItem, content: InboxContent | None) -> dict[str, object]:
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


async def list_items(
    host: Host, route: str | None, state: str | None, limit: int | None, *, as_json: bool
) -> None:
    inbox = InboxStore(host.ledger)
    items = await inbox.recent(route=route and route.strip().lower(), state=state, limit=limit or -1)
    rows = [describe_item(item, await inbox.content(item.id)) for item in items]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for item, row in zip(items, rows, strict=True):
        event = one_line(str(row["event"] or "-"), 40)
        end = one_line(" ".join(filter(None, [item.job, item.outcome.rule, item.outcome.reason])), 100)
        print(
            visible(
                f"{item.id}  {local_time(item.received)}  {item.state:7}  {item.route}  {event}  {end}"
            ).rstrip()
        )
    if not items:
        print("There are no such items." if route or state else "The inbox is empty.", file=sys.stderr)
    elif any(item.state == "new" for item in items):
        print("New items wait for `talaria worker`.", file=sys.stderr)


async def show_item(host: Host, prefix: str, *, as_json: bool) -> None:
    item = await find_item(host, prefix)
    content = await InboxStore(host.ledger).content(item.id)
    row, payload = describe_item(item, content), content.payload if content else None
    if as_json:
        print(json.dumps({**row, "payload": payload}, indent=2))
        return
    for name, value in row.items():
        if value:
            print(visible(f"{name + ':':10}{one_line(str(value), 1_000)}"))
    print(f"\n{visible(json.dumps(payload, indent=2, ensure_ascii=False))}")


async def retry_item(host: Host, prefix: str) -> None:
    item = await find_item(host, prefix)
    if item.state == "job":
        raise AgentError(f"{item.id} is a job already. See it with: talaria jobs show {item.job}")
    if item.state not in ("failed", "ignored") or not await InboxStore(host.ledger).set_state(
        item, "new", InboxOutcome()
    ):
        raise AgentError(f"{item.id} is still to be sorted, which `talaria worker` does.")
    print(f"{item.id} will be sorted again, by the rules as they are then.", file=sys.stderr)


async def set_secret(host: Host, name: str) -> None:
    name, webhooks = name.strip().lower(), (await host.settings()).settings.webhooks
    if name not in webhooks:
        raise BadRequestError(
            f"There is no webhook {name[:60]!a}. Add [webhooks.NAME] to {host.home.config}."
        )
    place = await asyncio.to_thread(store_route_secret, name, ask_for_secret(name), host.credentials)
    print(f"The secret is stored in {place}. Restart `talaria serve` to use it.", file=sys.stderr)
    if host.environ.get(variable := webhooks[name].secret_variable_for(name), "").strip():
        print(f"{variable} is set, and takes its place until you unset it.", file=sys.stderr)


def ask_for_secret(name: str) -> str:
    try:
        secret = getpass.getpass(f"Secret for {name}: ") if sys.stdin.isatty() else read_text(Path("-"))
    except EOFError:
        secret = ""
    if not secret.strip():
        raise BadRequestError("The secret is empty, so nothing was stored. Type one, or pipe it in.")
    return secret.strip()


async def find_item(host: Host, prefix: str) -> InboxItem:
    items = await InboxStore(host.ledger).starting_with(prefix.strip().lower()) if prefix.strip() else []
    if not items:
        raise UnknownItemError(prefix)
    if len(items) > 1:
        raise BadRequestError(f"More than one item begins with {prefix!r}: {', '.join(i.id for i in items)}")
    return items[0]
