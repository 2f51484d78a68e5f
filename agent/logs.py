"""The log file, and the masking of secrets in anything that we write down."""

import logging
import re
import sys
from collections.abc import Collection, Mapping
from logging.handlers import RotatingFileHandler
from pathlib import Path

_MASK = "[masked]"
_SHORTEST_SECRET = 8
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_SECRET_SHAPES = re.compile(
    r"\b(?:sk-|gsk_|xai-|gh[pousr]_|github_pat_|xox[abprs]-|hf_|AKIA|AIza)[\w-]{16,}"
    r"|(?<=[Bb]earer )[\w.~+/=-]{8,}"
    r"|(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)"
    r"|(?<=[?&]key=)[\w-]{8,}"
)


def mask(text: str, secrets: Collection[str]) -> str:
    """`text` without the known `secrets`, or anything in the shape of a key."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _MASK)
    return _SECRET_SHAPES.sub(_MASK, text)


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
