"""The log file, in which secrets are masked."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tools.secrets.detector import SecretDetector

_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"
_MAX_FILE_BYTES = 5_000_000


class _MaskingFormatter(logging.Formatter):
    def __init__(self, detector: SecretDetector) -> None:
        super().__init__(_FORMAT)
        self.detectors = [detector]

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        for detector in self.detectors:
            text = detector.redact(text)
        return text


def mask_in_logs(detector: SecretDetector) -> None:
    """Also mask in the log what `detector` finds. Each host in a process has a detector of its own."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler.formatter, _MaskingFormatter):
            handler.formatter.detectors.append(detector)


def start_logging(path: Path, detector: SecretDetector) -> None:
    """Send all logs and warnings to the file `path`. If it cannot be written, errors go to stderr."""
    handler: logging.Handler
    try:
        # Both folders are made by name, because `parents=True` does not apply the mode to parents.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        handler = RotatingFileHandler(
            path, maxBytes=_MAX_FILE_BYTES, backupCount=2, encoding="utf-8", errors="backslashreplace"
        )
        handler.setLevel(logging.INFO)
    except OSError as error:
        print(f"talaria: cannot write the log {path} ({error.strerror}); logging here", file=sys.stderr)
        handler = logging.StreamHandler(sys.stderr)
        handler.setLevel(logging.ERROR)

    handler.setFormatter(_MaskingFormatter(detector))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    for library in ("httpx", "httpx2"):  # They log each URL, which may hold a token.
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.captureWarnings(True)
