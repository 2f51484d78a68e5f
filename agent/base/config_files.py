"""Reads the text of a file that the user has written, such as settings or a role."""

from pathlib import Path

from agent.base.errors import ConfigError
from tools.base.encoding_detection import decode_text


def read_config_text(path: Path) -> str:
    """Return the file's text, in whatever encoding, or "" if there is no such file. Raises ConfigError."""
    try:
        text = decode_text(path.read_bytes()) if path.is_file() else ""
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    if text is None:
        raise ConfigError(f"{path} is not a text file.")
    return text
