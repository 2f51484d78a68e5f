"""The way to sign in that a client is offered. In each form it comes down to running `talaria setup`."""

import sys

from acp_server.protocol.json_rpc import Json
from acp_server.v1.connected_client import ClientCapabilities

METHOD_ID = "setup"


def auth_methods(capabilities: ClientCapabilities) -> list[Json]:
    """The `authMethods` of the response to `initialize`, in the best form that the client supports."""
    method: Json = {
        "id": METHOD_ID,
        "name": "Set up Talaria",
        "description": "Choose a model and store its key",
    }
    if capabilities.terminal_login:
        method |= {"type": "terminal", "args": ["setup"]}  # The client appends these to `talaria acp`.
    elif capabilities.zed_terminal_login:
        command = {
            "command": sys.executable,
            "args": ["-P", "-m", "talaria", "setup"],
            "label": "Talaria setup",
        }
        method["_meta"] = {"terminal-auth": command}
    else:
        method["description"] = "Run `talaria setup` in a terminal, then choose this to go on"
    return [method]
