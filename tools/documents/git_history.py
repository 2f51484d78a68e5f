"""Asks git whether a text is an earlier version of a file. What a user has just typed hardly ever is."""

import os
import subprocess
from pathlib import Path

from tools.base.git_blob import blob_id
from tools.process.launch import run_blocking

_TIMEOUT_S = 5


def is_in_git(path: Path, contents: list[bytes]) -> bool:
    """Whether the repository around `path` has ever stored one of `contents`. This blocks."""
    command = ["git", "-C", str(path.parent), "cat-file", "--batch-check"]
    blob_ids = "".join(f"{blob_id(data)}\n" for data in contents)
    env = {**os.environ, "GIT_ALLOW_PROTOCOL": "none"}  # A partial clone would otherwise fetch what it lacks.
    try:
        answer = run_blocking(command, stdin=blob_ids.encode(), env=env, timeout_s=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b" blob " in answer.stdout  # For each id, git prints `ID blob SIZE` or `ID missing`.
