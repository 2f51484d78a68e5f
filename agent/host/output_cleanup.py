"""Removes the long output of deleted sessions. This blocks."""

import shutil
from collections.abc import Collection
from contextlib import suppress

from agent.config.home import Home
from sessions.ledger.forks import DeletionPlan, OutputFile


def remove_output(home: Home, session_ids: Collection[str], deletion: DeletionPlan) -> None:
    files = set(deletion.freed_output)
    for session_id in session_ids:
        files.update(OutputFile(session_id, path.name) for path in home.output(session_id).glob("*"))

    for file in files - deletion.kept_output:
        path = home.output(file.session) / file.name
        with suppress(OSError):
            if path.is_dir():  # It holds a subagent's large files.
                shutil.rmtree(path)
            else:
                path.unlink()

    for session_id in {*session_ids, *(file.session for file in files)}:
        with suppress(OSError):  # The folder stays while a fork needs something in it.
            home.output(session_id).rmdir()
