"""Finds the job that the user names, and puts a job's state into words."""

from contextlib import suppress
from dataclasses import dataclass

from agent.base.errors import BadRequestError
from agent.host.host import Host
from sessions.ledger import hash_chain
from sessions.stores.jobs import Job, JobStore, UnknownJobError
from talaria.terminal.output import local_time, print_status


async def find_job(host: Host, prefix: str) -> Job:
    """The one job whose id starts with `prefix`. Raises if there is none, or more than one."""
    jobs = JobStore(host.ledger)
    start = prefix.strip().lower()
    ids = await jobs.ids_starting_with(start) if start else []
    if not ids:
        raise UnknownJobError(prefix)
    if len(ids) > 1:
        raise BadRequestError(f"More than one job begins with {prefix!r}: {', '.join(ids)}")
    return await jobs.get(ids[0])


def describe_state(job: Job) -> str:
    """A job's state, why it is so, and what comes next."""
    if job.state == "parked":
        return "parked. `talaria approvals list` shows what it asks."
    if job.is_cancelled and not job.is_finished:
        return "being cancelled. Its worker has not stopped it yet."

    next_step = ""
    if job.due and job.due > hash_chain.now():
        next_step = f"Next try: {local_time(job.due)}."
    if job.delivery_error and job.owed:
        if not next_step and job.state == "done":
            next_step = f"`talaria jobs retry {job.id}` tries again."
        return f"{job.state}, but not delivered. {job.delivery_error} {next_step}".strip()
    if job.error and job.state != "running":
        return f"{job.state}. {job.error} {next_step}".strip()
    return f"{job.state} {next_step}".strip()


@dataclass(frozen=True)
class WorkerLog:
    """Prints what a worker does on standard error. A quiet one prints only warnings."""

    is_quiet: bool = False

    def job_started(self, job: Job) -> None:
        if not self.is_quiet and not job.is_finished:
            self.warn(f"{job.id}: running: {job.spec.prompt.summary()}")

    def job_released(self, job: Job) -> None:
        """Report the state in which the worker has put the job down."""
        if not self.is_quiet:
            self.warn(f"{job.id}: {describe_state(job)}")

    def warn(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal must not stop a job.
            print_status(text)
