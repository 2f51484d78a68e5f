"""The key that masks' ids are made with. It is kept, so that a mask means the same after a restart."""

import logging
import os
import secrets
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

_KEY_BYTES = 32


def load_mask_key(path: Path) -> bytes:
    """Makes one if there is none. This blocks."""
    try:
        if not path.exists():
            _create(path)
        return path.read_bytes()
    except OSError as error:
        log.warning("Masks will differ after a restart, since %s cannot be used: %s", path, error)
        return secrets.token_bytes(_KEY_BYTES)


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(secrets.token_bytes(_KEY_BYTES))
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            log.info("Another process has just made %s", path)
