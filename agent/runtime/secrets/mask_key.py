"""The key that masks' ids are made with. It is kept, so that a mask means the same after a restart."""

import logging
import os
import secrets
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

_KEY_BYTES = 32


def load_mask_key(path: Path) -> bytes:
    """Read the key at `path`, creating it if there is none. This blocks."""
    try:
        if not path.exists():
            _create_key_file(path)
        return path.read_bytes()
    except OSError as error:
        log.warning("Masks will differ after a restart, since %s cannot be used: %s", path, error)
        return secrets.token_bytes(_KEY_BYTES)


def _create_key_file(path: Path) -> None:
    """Write a random key to `path` in one step, unless another process gets there first."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as temporary:
        temporary.write(secrets.token_bytes(_KEY_BYTES))
        temporary.flush()
        os.fsync(temporary.fileno())
        try:
            os.link(temporary.name, path)
        except FileExistsError:
            log.info("Another process has just made %s", path)
