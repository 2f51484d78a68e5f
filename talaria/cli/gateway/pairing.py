"""The commands at the terminal that say who may use the gateway, and where it can deliver."""

import asyncio
import json
import shlex
from datetime import timedelta

from agent.base.errors import AgentError, BadRequestError
from agent.config.tables.gateway import token_variable
from agent.host.host import Host
from agent.services.user_only import require_user
from sessions.stores.chats import ChatStore
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway.adapter_factory import find_configured_app, secret_name_for
from talaria.frontends.gateway.codes import new_pairing_code
from talaria.terminal.output import local_time, print_status, visible
from talaria.terminal.user_input import ask_for_secret
from tools.web.untrusted_text import one_line


async def pair(host: Host, app: str | None, minutes: int) -> None:
    require_user(host.environ, "admits people to the gateway", "Ask the user")
    name = (await find_configured_app(host, app))[0] if app else None
    await PairingStore(host.ledger).add_code(code := new_pairing_code(), name, timedelta(minutes=minutes))
    print(code, flush=True)
    print_status(
        f"Send this code to the bot{f' on {name}' if name else ''} within {minutes} min, while "
        "`talaria gateway` runs. It works once, and whoever sends it can do all that you can do with Talaria."
    )


async def list_users(host: Host, *, as_json: bool) -> None:
    apps = (await host.settings()).settings.gateway.apps
    rows = [
        *({"app": app, "id": each, "name": "", "paired": ""} for app in apps for each in apps[app].allow),
        *(
            {"app": user.app, "id": user.sender, "name": user.name, "paired": user.paired}
            for user in await PairingStore(host.ledger).all()
        ),
    ]
    if as_json:
        print(json.dumps([{key: value or None for key, value in row.items()} for row in rows], indent=2))
        return
    for row in rows:
        how = f"paired {local_time(row['paired'])}" if row["paired"] else "in `allow`"
        print(
            visible(f"{row['app']}  {one_line(row['id'], 300)}  {how}  {one_line(row['name'], 60)}").rstrip()
        )
    if not rows:
        print_status("Nobody is admitted. `talaria gateway pair` gives a code.")


async def revoke(host: Host, app: str, sender: str) -> None:
    require_user(host.environ, "says who may use the gateway", "Ask the user")
    name, apps = app.strip().lower(), (await host.settings()).settings.gateway.apps
    listed = apps[name].allow if name in apps else ()
    was_paired = await PairingStore(host.ledger).revoke(name, sender, listed)
    if sender in listed:
        raise AgentError(
            f"{sender!a} is still admitted by gateway.{name}.allow in {host.home.config}. "
            "Take them out there, and restart the gateway."
        )
    if not was_paired:
        raise BadRequestError(
            f"{sender[:100]!a} is not paired on {name[:60]!a}. See `talaria gateway users`."
        )
    print_status(f"{sender!a} is no longer admitted on {name}.")


async def list_conversations(host: Host, *, as_json: bool) -> None:
    chats = ChatStore(host.ledger)
    found, owed = await chats.all(), await chats.count_outgoing()
    rows = [
        {
            "target": f"{chat.app}:{chat.conversation}",
            "session": chat.session,
            "updated": chat.updated,
            "unsent": owed.get(chat.id, 0),
        }
        for chat in found
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for chat, row in zip(found, rows, strict=True):
        unsent = f"  {row['unsent']} unsent" if row["unsent"] else ""
        target = shlex.quote(str(row["target"]))
        print(visible(f"{local_time(chat.updated)}  {(chat.session or '-')[:8]:8}  {target}{unsent}"))
    if not found:
        print_status("Nobody who is admitted has written yet.")


async def set_secret(host: Host, app: str) -> None:
    require_user(host.environ, "gives the gateway its secrets", "Ask the user")
    name, _ = await find_configured_app(host, app)
    place = await asyncio.to_thread(
        host.credentials.store_secret, secret_name_for(name), ask_for_secret(name)
    )
    print_status(f"The secret is stored in {place}. Restart `talaria gateway` to use it.")
    if host.environ.get(variable := token_variable(name), "").strip():
        print_status(f"{variable} is set, and takes its place until you unset it.")
