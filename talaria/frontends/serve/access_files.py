"""The files that let the user's browser and programs reach the server: its token, and its address."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from acp_server.resident.address import ResidentAddress
from agent.base.errors import ConfigError
from agent.config.credentials import write_privately
from agent.config.home import Home


def token_file(home: Home) -> Path:
    return home.data_folder / "token"


def load_or_create_token(home: Home, *, replace: bool) -> str:
    """Return the dashboard's token. It is kept in a file, so that a phone stays signed in over a restart."""
    path = token_file(home)
    if replace or not path.exists():
        write_privately(path, new_secret() + "\n")

    try:
        token = path.read_bytes().decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if not re.fullmatch(r"[\w-]{32,200}", token, re.ASCII):
        raise ConfigError(f"{path} holds no token. Run `talaria serve --new-token`.")
    return token


def new_secret() -> str:
    return secrets.token_hex(32)


@contextmanager
def publish_address(home: Home, address: ResidentAddress) -> Iterator[bool]:
    """Keep the server's address in the file where clients look for it, while the block runs.

    Yields False, and writes nothing, if another `talaria serve` is the one that clients attach to.
    """
    lock = FileLock(home.resident.with_suffix(".lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        write_privately(home.resident, json.dumps(address._asdict()))
        yield True
    finally:
        home.resident.unlink(missing_ok=True)
        lock.release()
