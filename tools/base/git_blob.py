"""Computes git's id for a file's contents, without running git."""

import hashlib
import os
from pathlib import Path


def blob_id(data: bytes) -> str:
    """Return what `git hash-object` would print for these contents."""
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def hash_file(path: str | Path) -> str:
    """Return what `git hash-object` would print for these contents."""
    with open(path, "rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()
