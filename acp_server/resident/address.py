"""How the user's own programs reach `talaria serve`. The relay imports this, so it stays light."""

import json
import os
import socket
from collections import namedtuple
from collections.abc import Mapping

ACP_PATH = "/acp"
PROOF_HEADER = "talaria-proof"


class ResidentAddress(namedtuple("Address", "authority key proof message_bytes")):
    """A client shows `key`, and says nothing more until it is shown `proof`.

    Both are new at each start, so that whoever takes the port after a crash learns nothing of use.
    """

    def connect(self) -> socket.socket:
        name, _, port = self.authority.rpartition(":")
        connection = socket.socket(socket.AF_INET6 if ":" in name else socket.AF_INET)
        try:
            connection.settimeout(10)
            connection.connect((name.strip("[]"), int(port)))
        except BaseException:
            connection.close()
            raise
        return connection


def read_address(file: str | os.PathLike[str]) -> ResidentAddress | None:
    """It may have been left by a crash."""
    try:
        with open(file, "rb") as stream:
            return ResidentAddress(**json.load(stream))
    except (OSError, ValueError, TypeError):
        return None


def pack_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Each byte as one character, since a variable may not be UTF-8."""
    return {os.fsencode(k).decode("latin-1"): os.fsencode(v).decode("latin-1") for k, v in environ.items()}


def unpack_environ(packed: Mapping[str, str]) -> dict[str, str]:
    def unpack(text: str) -> str:
        return os.fsdecode(text.encode("latin-1", "replace"))

    return {unpack(name): unpack(value) for name, value in packed.items()}
