"""The slash commands that are about the chat's own screen. All others are sent to the host."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from acp_server.protocol.json_rpc import Json
from acp_server.v1.options import OPTION_IDS
from talaria.frontends.chat.controller import ChatController
from talaria.frontends.chat.picker import Picker, PickerItem
from talaria.frontends.chat.status import short_path
from talaria.frontends.chat.transcript import ChatTranscript

KEYS_HELP = """\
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

_CHAT_COMMANDS = {
    "sessions": "Go on with another session",
    "new": "Start a new session",
    "speak": "Have replies spoken, or no longer",
    "quit": "Leave the chat",
}
_MAX_LISTED_SESSIONS = 300  # This many of the current folder, and as many again of all folders.
_SHORT_ID_CHARS = 8

ShowPicker = Callable[[Picker], Awaitable[str | None]]


def chat_commands(transcript: ChatTranscript) -> list[Json]:
    """The chat's own commands, but for any whose name a skill or a plugin of the session has taken."""
    taken = {command["name"] for command in transcript.commands}
    return [
        {"name": name, "description": description}
        for name, description in _CHAT_COMMANDS.items()
        if name not in taken
    ]


def chat_command_in(text: str, transcript: ChatTranscript) -> str | None:
    """The name of the command that `text` is, if the chat handles that itself.

    Only a bare command counts: "/new is a folder" is a sentence. A bare `/mode` opens a picker, while
    `/mode plan` goes to the host.
    """
    names = [command["name"] for command in chat_commands(transcript)] + list(OPTION_IDS)
    return next((name for name in names if text.lower() == f"/{name}"), None)


async def pick_option(controller: ChatController, show_picker: ShowPicker, name: str) -> None:
    """Let the user pick the session's "mode", "model" or "thinking" from the host's choices."""
    option = controller.transcript.config_options[OPTION_IDS[name]]
    items = [
        PickerItem(choice["value"], choice["name"], choice.get("description", ""))
        for choice in option["options"]
    ]
    picker = Picker(name.title(), items, option["currentValue"], accepts_unlisted=name == "model")
    if value := await show_picker(picker):
        await controller.set_option(name, value)


async def pick_session(controller: ChatController, show_picker: ShowPicker) -> None:
    """Let the user pick a session to go on with. Those of the current folder are listed first."""
    current = controller.transcript
    in_this_folder = await controller.list_sessions(current.cwd, _MAX_LISTED_SESSIONS)
    in_all_folders = await controller.list_sessions(None, _MAX_LISTED_SESSIONS)
    sessions = {session["sessionId"]: session for session in in_this_folder + in_all_folders}
    items = [
        PickerItem("new", "New session", short_path(current.cwd)),
        *map(_session_item, sessions.values()),
    ]

    chosen = await show_picker(Picker("Sessions", items, current.id))
    if chosen == "new":
        await controller.new_session(current.cwd)
    elif chosen and chosen != current.id:
        session = sessions[chosen]
        await controller.load_session(chosen, session["cwd"], session["additionalDirectories"])


def _session_item(session: Json) -> PickerItem:
    updated = datetime.fromisoformat(session["updatedAt"]).astimezone()
    short_id = session["sessionId"][:_SHORT_ID_CHARS]
    description = f"{updated:%Y-%m-%d %H:%M} · {short_id} · {short_path(session['cwd'])}"
    return PickerItem(session["sessionId"], session["title"], description)
