"""Asks git whether a text is an earlier version of a file. What a user has just typed hardly ever is."""

import os
import subprocess
from pathlib import Path

from tools.base.git_blob import blob_id

_TIMEOUT_S = 5


def is_in_git(path: Path, contents: list[bytes]) -> bool:
    """Whether the repository around `path` has ever stored one of `contents`. This blocks."""
    try:
        answer = subprocess.run(
            ["git", "-C", str(path.parent), "cat-file", "--batch-check"],
            input="".join(f"{blob_id(data)}\n" for data in contents).encode(),
            env={**os.environ, "GIT_ALLOW_PROTOCOL": "none"},  # a partial clone would fetch what it lacks
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b" blob " in answer.stdout
