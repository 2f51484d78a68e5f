"""Starts a worker for one job, which outlives the editor or the command that started it."""

import asyncio
import subprocess
import sys
import threading
from collections.abc import Mapping
from functools import partial

from agent.base.errors import AgentError
from tools.process.marks import COMMAND_MARK_VARIABLE


async def start_worker(job_id: str, environ: Mapping[str, str]) -> None:
    """It ends once the job has finished or parked. Raises AgentError."""
    nowhere = subprocess.DEVNULL
    start = partial(
        subprocess.Popen,
        [sys.executable, "-E", "-P", "-m", "talaria", "worker", "--job", job_id],
        env={name: value for name, value in environ.items() if name != COMMAND_MARK_VARIABLE},
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    try:
        process = await asyncio.to_thread(start)
    except OSError as error:
        raise AgentError(f"No worker could be started ({error.strerror}). Run `talaria worker`.") from error
    threading.Thread(target=process.wait, daemon=True).start()
