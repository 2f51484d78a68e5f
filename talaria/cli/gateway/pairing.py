"""Manages who may use the gateway and its apps' secrets, and lists its conversations."""

import asyncio
import shlex
from datetime import timedelta

from agent.base.errors import AgentError, BadRequestError
from agent.config.tables.gateway import token_variable
from agent.host.host import Host
from agent.services.user_only import require_user
from agent.transcript.visible_text import visible
from sessions.stores.chats import ChatStore
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway.adapter_factory import find_configured_app, secret_name_for
from talaria.frontends.gateway.codes import new_pairing_code
from talaria.terminal.output import local_time, print_json, print_status
from talaria.terminal.user_input import ask_for_secret
from tools.web.untrusted_text import one_line

_MAX_ID_CHARS = 300
_MAX_NAME_CHARS = 60


async def pair(host: Host, app: str | None, minutes: int) -> None:
    """Make and print a pairing code, for one app or for any."""
    require_user(host.environ, "admits people to the gateway", "Ask the user")
    app_name = None
    if app:
        app_name, _ = await find_configured_app(host, app)
    code = new_pairing_code()
    await PairingStore(host.ledger).add_code(code, app_name, timedelta(minutes=minutes))

    print(code, flush=True)
    bot = f"the bot on {app_name}" if app_name else "the bot"
    print_status(
        f"Send this code to {bot} within {minutes} min, while "
        "`talaria gateway` runs. It works once, and whoever sends it can do all that you can do with Talaria."
    )


async def list_users(host: Host, *, as_json: bool) -> None:
    """List the users that config.toml allows, and then those who have paired."""
    apps = (await host.settings()).settings.gateway.apps
    rows = []
    for app_name, app in apps.items():
        rows += [{"app": app_name, "id": sender, "name": "", "paired": ""} for sender in app.allow]
    for user in await PairingStore(host.ledger).all():
        rows.append({"app": user.app, "id": user.sender, "name": user.name, "paired": user.paired})
    if as_json:
        print_json([_empty_as_null(row) for row in rows])
        return

    for row in rows:
        sender = one_line(row["id"], _MAX_ID_CHARS)
        admission = f"paired {local_time(row['paired'])}" if row["paired"] else "in `allow`"
        name = one_line(row["name"], _MAX_NAME_CHARS)
        print(visible(f"{row['app']}  {sender}  {admission}  {name}").rstrip())
    if not rows:
        print_status("Nobody is admitted. `talaria gateway pair` gives a code.")


def _empty_as_null(row: dict[str, str]) -> dict[str, str | None]:
    return {key: value or None for key, value in row.items()}


async def revoke(host: Host, app: str, sender: str) -> None:
    """Remove a user's pairing. Raises if they had none, or if config.toml still admits them."""
    require_user(host.environ, "says who may use the gateway", "Ask the user")
    app_name = app.strip().lower()
    apps = (await host.settings()).settings.gateway.apps
    allowed_in_config = apps[app_name].allow if app_name in apps else ()

    was_paired = await PairingStore(host.ledger).revoke(app_name, sender, allowed_in_config)
    if sender in allowed_in_config:
        raise AgentError(
            f"{sender!a} is still admitted by gateway.{app_name}.allow in {host.home.config}. "
            "Take them out there, and restart the gateway."
        )
    if not was_paired:
        raise BadRequestError(
            f"{sender[:100]!a} is not paired on {app_name[:60]!a}. See `talaria gateway users`."
        )
    print_status(f"{sender!a} is no longer admitted on {app_name}.")


async def list_conversations(host: Host, *, as_json: bool) -> None:
    store = ChatStore(host.ledger)
    chats = await store.all()
    unsent_counts = await store.count_outgoing()
    rows = [
        {
            "target": f"{chat.app}:{chat.conversation}",
            "session": chat.session,
            "updated": chat.updated,
            "unsent": unsent_counts.get(chat.id, 0),
        }
        for chat in chats
    ]
    if as_json:
        print_json(rows)
        return

    for chat, row in zip(chats, rows, strict=True):
        session = (chat.session or "-")[:8]
        target = shlex.quote(str(row["target"]))
        unsent = f"  {row['unsent']} unsent" if row["unsent"] else ""
        print(visible(f"{local_time(chat.updated)}  {session:8}  {target}{unsent}"))
    if not chats:
        print_status("Nobody who is admitted has written yet.")


async def set_secret(host: Host, app: str) -> None:
    """Ask for a chat app's token or password, and store it with the other credentials."""
    require_user(host.environ, "gives the gateway its secrets", "Ask the user")
    app_name, _ = await find_configured_app(host, app)
    secret = ask_for_secret(app_name)
    location = await asyncio.to_thread(host.credentials.store_secret, secret_name_for(app_name), secret)
    print_status(f"The secret is stored in {location}. Restart `talaria gateway` to use it.")

    variable = token_variable(app_name)
    if host.environ.get(variable, "").strip():
        print_status(f"{variable} is set, and takes its place until you unset it.")
