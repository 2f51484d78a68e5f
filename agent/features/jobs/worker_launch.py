"""Starts a worker for one job, which outlives the editor or the command that started it."""

import asyncio
from collections.abc import Mapping

from agent.base.errors import AgentError
from tools.process.launch import start_detached
from tools.process.marks import without_mark
from tools.process.python_command import python_command


async def start_worker(job_id: str, environ: Mapping[str, str]) -> None:
    """Start a worker, which ends once the job has finished or parked. Raises AgentError."""
    command = python_command("-m", "talaria", "worker", "--job", job_id)
    try:
        await asyncio.to_thread(start_detached, command, without_mark(environ))
    except OSError as error:
        raise AgentError(f"No worker could be started ({error.strerror}). Run `talaria worker`.") from error
