"""The ways to sign in that a client is offered. Each comes down to running `talaria setup`."""

import sys

from acp_server.protocol.json_rpc import Json
from acp_server.v1.peer import Abilities

METHOD_ID = "setup"


def auth_methods(abilities: Abilities) -> list[Json]:
    method: Json = {
        "id": METHOD_ID,
        "name": "Set up Talaria",
        "description": "Choose a model and store its key",
    }
    if abilities.terminal_login:
        method |= {"type": "terminal", "args": ["setup"]}  # appended to `talaria acp`
    elif abilities.zed_terminal_login:
        command = {
            "command": sys.executable,
            "args": ["-P", "-m", "talaria", "setup"],
            "label": "Talaria setup",
        }
        method["_meta"] = {"terminal-auth": command}
    else:
        method["description"] = "Run `talaria setup` in a terminal, then choose this to go on"
    return [method]
