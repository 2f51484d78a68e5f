"""How the user's own programs reach `talaria serve`. It stays light, for `talaria acp --attach`."""

import json
import os
import socket
from collections.abc import Mapping
from typing import NamedTuple

ACP_PATH = "/acp"
PROOF_HEADER = "talaria-proof"
HANDSHAKE_TIMEOUT_S = 10


class ResidentAddress(NamedTuple):
    """What `talaria serve` writes to a private file for its clients.

    A client sends `key`, and nothing more until the server has answered with `proof`. Both are new at each
    start, so that whoever takes the port after a crash learns nothing of use.
    """

    authority: str  # It has the form HOST:PORT.
    key: str
    proof: str
    message_bytes: int  # The server refuses a longer message.

    @property
    def websocket_url(self) -> str:
        return f"ws://{self.authority}{ACP_PATH}"

    def connect(self) -> socket.socket:
        """Open a TCP connection to the server. The socket is returned with a timeout set."""
        host, _, port = self.authority.rpartition(":")
        connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        try:
            connection.settimeout(HANDSHAKE_TIMEOUT_S)
            connection.connect((host.strip("[]"), int(port)))
        except BaseException:
            connection.close()
            raise
        return connection


def read_address(file: str | os.PathLike[str]) -> ResidentAddress | None:
    """The address in `file`, or None if there is none. It may be stale, since a crash leaves the file."""
    try:
        with open(file, "rb") as stream:
            return ResidentAddress(**json.load(stream))
    except (OSError, ValueError, TypeError):
        return None


def pack_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Make an environment fit for JSON. Each byte becomes a character, since it may not be UTF-8."""

    def pack(text: str) -> str:
        return os.fsencode(text).decode("latin-1")

    return {pack(name): pack(value) for name, value in environ.items()}


def unpack_environ(packed: Mapping[str, str]) -> dict[str, str]:
    """The reverse of `pack_environ`."""

    def unpack(text: str) -> str:
        return os.fsdecode(text.encode("latin-1", "replace"))

    return {unpack(name): unpack(value) for name, value in packed.items()}
