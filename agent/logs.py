"""The log file, in which secrets are masked."""

import logging
import re
import sys
from collections.abc import Collection, Mapping
from logging.handlers import RotatingFileHandler
from pathlib import Path

from agent.masking import mask

__all__ = ["mask", "mask_in_logs", "start_logging"]

_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"

_ambient: set[str] = set()
_handled: list[Collection[str]] = []


class _MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record), [*_ambient.union(*_handled)])


def mask_in_logs(environ: Mapping[str, str], secrets: Collection[str]) -> None:
    """`secrets` may grow later."""
    _ambient.update(value for name, value in environ.items() if _SECRET_VARIABLE.search(name))
    if all(each is not secrets for each in _handled):
        _handled.append(secrets)


def start_logging(path: Path, environ: Mapping[str, str], secrets: Collection[str]) -> None:
    """Send all logs and warnings to `path`. `secrets` may grow later."""
    handler: logging.Handler
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        handler = RotatingFileHandler(
            path, maxBytes=5_000_000, backupCount=2, encoding="utf-8", errors="backslashreplace"
        )
        handler.setLevel(logging.INFO)
    except OSError as error:
        print(f"talaria: cannot write the log {path} ({error.strerror}); logging here", file=sys.stderr)
        handler = logging.StreamHandler(sys.stderr)
        handler.setLevel(logging.ERROR)
    mask_in_logs(environ, secrets)
    handler.setFormatter(_MaskingFormatter(_FORMAT))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    for library in ("httpx", "httpx2"):  # they log each address, which may hold a token
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.captureWarnings(True)
