"""The log file, in which secrets are masked."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

from tools.secrets.detector import SecretDetector

_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"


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
    """Mask what another host's detector finds too."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler.formatter, _MaskingFormatter):
            handler.formatter.detectors.append(detector)


def start_logging(path: Path, detector: SecretDetector) -> None:
    """Send all logs and warnings to `path`."""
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
    handler.setFormatter(_MaskingFormatter(detector))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    for library in ("httpx", "httpx2"):  # they log each address, which may hold a token
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.captureWarnings(True)
