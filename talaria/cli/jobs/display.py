"""Jobs on a terminal."""

import sys
from contextlib import suppress
from dataclasses import dataclass

from agent.base.errors import BadRequestError
from agent.host.host import Host
from sessions.ledger import hash_chain
from sessions.stores.jobs import Job, JobStore, UnknownJobError
from talaria.cli.ledger.sessions import local_time
from talaria.terminal.output import visible


async def find_job(host: Host, prefix: str) -> Job:
    jobs = JobStore(host.ledger)
    ids = await jobs.ids_starting_with(prefix.strip().lower()) if prefix.strip() else []
    if not ids:
        raise UnknownJobError(prefix)
    if len(ids) > 1:
        raise BadRequestError(f"More than one job begins with {prefix!r}: {', '.join(ids)}")
    return await jobs.get(ids[0])


def standing(job: Job) -> str:
    """Its state, why it is so, and what comes next."""
    again = f"Next try: {local_time(job.due)}." if job.due and job.due > hash_chain.now() else ""
    if job.state == "parked":
        return "parked. `talaria approvals list` shows what it asks."
    if job.is_cancelled and not job.is_finished:
        return "being cancelled. Its worker has not stopped it yet."
    if job.delivery_error and job.owed:
        then = again or f"`talaria jobs retry {job.id}` tries again." * (job.state == "done")
        return f"{job.state}, but not delivered. {job.delivery_error} {then}".strip()
    error = job.error * (job.state != "running")
    return " ".join(filter(None, [job.state + "." * bool(error), error, again]))


@dataclass(frozen=True)
class Progress:
    """A worker's log."""

    is_quiet: bool = False

    def began(self, job: Job) -> None:
        if not self.is_quiet and not job.is_finished:
            self.warn(f"{job.id}: running: {job.spec.prompt.summary()}")

    def left(self, job: Job) -> None:
        if not self.is_quiet:
            self.warn(f"{job.id}: {standing(job)}")

    def warn(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal stops no job
            print(visible(text), file=sys.stderr, flush=True)
