"""The slash commands that are about this screen. All others are the host's."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from acp_server.v1.options import OPTION_IDS
from talaria.frontends.chat.client import Client
from talaria.frontends.chat.picker import Item, Picker
from talaria.frontends.chat.status import short_path
from talaria.frontends.chat.transcript import Json

KEYS = """\
| Key | Does |
|---|---|
| Enter | Sends. During a turn, the prompt waits for its own. |
| Ctrl+J, Shift+Enter | Starts a new line |
| `/`, `@`, Tab | Completes a command or a file |
| Up, Down | Brings back earlier prompts |
| Esc | Stops the turn |
| PgUp, PgDn, wheel | Scrolls |
| Ctrl+O, a click | Unfolds everything, or one step |
| Ctrl+S, Shift+Tab | Chooses a session, or the mode |
| Ctrl+R | Starts and ends a recording |
| Ctrl+C | Copies, clears the input, stops, or twice quits |
| Ctrl+Q | Quits |

The chat adds `/sessions`, `/new`, `/speak` and `/quit` to what `/help` lists.
"""

_OWN = {
    "sessions": "Go on with another session",
    "new": "Start a new session",
    "speak": "Have replies spoken, or no longer",
    "quit": "Leave the chat",
}
_MOST_SESSIONS = 300  # of this folder, and again of all

Pick = Callable[[Picker], Awaitable[str | None]]


def own_commands(client: Client) -> list[Json]:
    """A skill or plugin of the same name keeps it, as at every other front door."""
    taken = {command["name"] for command in client.transcript.commands}
    return [{"name": name, "description": about} for name, about in _OWN.items() if name not in taken]


def own_command_in(text: str, client: Client) -> str | None:
    """Its name. "/new is a folder" is a sentence, and a bare `/mode` opens the list to choose from."""
    names = [*(command["name"] for command in own_commands(client)), *OPTION_IDS]
    return next((name for name in names if text.lower() == f"/{name}"), None)


async def choose_option(client: Client, pick: Pick, name: str) -> None:
    option = client.transcript.options[OPTION_IDS[name]]
    items = [Item(each["value"], each["name"], each.get("description", "")) for each in option["options"]]
    value = await pick(Picker(name.title(), items, option["currentValue"], takes_any=name == "model"))
    if value:
        await client.set_option(option["id"], value)


async def choose_session(client: Client, pick: Pick) -> None:
    current = client.transcript
    listed = await client.sessions(current.cwd, _MOST_SESSIONS) + await client.sessions(None, _MOST_SESSIONS)
    sessions = {session["sessionId"]: session for session in listed}
    items = [Item("new", "New session", short_path(current.cwd)), *map(_item, sessions.values())]
    chosen = await pick(Picker("Sessions", items, current.id))
    if chosen == "new":
        await client.new(current.cwd)
    elif chosen and chosen != current.id:
        await client.load(chosen, sessions[chosen]["cwd"], sessions[chosen]["additionalDirectories"])


def _item(session: Json) -> Item:
    when = datetime.fromisoformat(session["updatedAt"]).astimezone()
    about = f"{when:%Y-%m-%d %H:%M} · {session['sessionId'][:8]} · {short_path(session['cwd'])}"
    return Item(session["sessionId"], session["title"], about)
