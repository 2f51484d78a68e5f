"""The log file, in which secrets are masked."""

import logging
import re
import sys
from collections.abc import Collection, Mapping
from logging.handlers import RotatingFileHandler
from pathlib import Path

from agent.masking import mask

__all__ = ["mask", "start_logging"]

_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


class _MaskingFormatter(logging.Formatter):
    def __init__(self, environ: Mapping[str, str], secrets: Collection[str]) -> None:
        super().__init__("%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s")
        self._ambient = [value for name, value in environ.items() if _SECRET_VARIABLE.search(name)]
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record), [*self._ambient, *self._secrets])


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
    handler.setFormatter(_MaskingFormatter(environ, secrets))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.getLogger("httpx").setLevel(logging.WARNING)
    logging.captureWarnings(True)
