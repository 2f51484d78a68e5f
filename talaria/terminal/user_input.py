"""Reads what the user gives a command: a file, piped text or a secret."""

import getpass
import sys
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError
from tools.base.encoding_detection import decode_text


def read_text(path: Path) -> str:
    """The text of a file that the user names, in whatever encoding. A lone - is standard input."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise AgentError(f"Cannot read {path}: {error.strerror}.") from error

    text = decode_text(data)
    if text is None:
        raise AgentError(f"{path} is not a text file.")
    return text


def ask_for_secret(name: str) -> str:
    """Read a secret from the terminal without echoing it, or else from standard input."""
    try:
        secret = getpass.getpass(f"Secret for {name}: ") if sys.stdin.isatty() else read_text(Path("-"))
    except EOFError:
        secret = ""
    if not secret.strip():
        raise BadRequestError("The secret is empty, so nothing was stored. Type one, or pipe it in.")
    return secret.strip()
