"""Adds, lists, shows, cancels and retries jobs."""

import asyncio
import time
from typing import Any

from agent.host.host import Host
from agent.services.jobs import progress
from agent.services.jobs.display import describe_job
from agent.services.jobs.specs import build_job_spec
from agent.services.jobs.worker import Worker
from agent.services.review.job_approvals import restart_if_background
from agent.services.user_only import require_user
from agent.session.job_specs import name_of_target
from agent.transcript.visible_text import visible
from sessions.stores import job_transitions
from sessions.stores.job_approvals import JobApprovalStore
from sessions.stores.jobs import Job, JobStore
from talaria.cli.jobs.display import WorkerLog, describe_state, find_job
from talaria.terminal.output import local_time, print_json, print_status

_CANCEL_WAIT_S = 15
_CANCEL_POLL_S = 0.1
_MAX_TASK_CHARS = 60


async def add_job(host: Host, cwd: str, task: str, job_options: dict[str, Any], *, as_json: bool) -> None:
    """Queue a job, and print its id. `job_options` holds the further arguments of `build_job_spec`."""
    _require_user(host)
    spec = await build_job_spec(host, cwd, task, **job_options)
    job = await JobStore(host.ledger).add(spec)
    if as_json:
        print_json(describe_job(job))
    else:
        print(job.id)
    mode = job.spec.options.mode
    print_status(f"Queued in {mode} mode. `talaria worker` or `talaria jobs run-due` runs it.")


async def list_jobs(host: Host, limit: int | None, *, as_json: bool) -> None:
    jobs = await JobStore(host.ledger).where(limit=limit or -1)
    if as_json:
        print_json([describe_job(job) for job in jobs])
        return

    if not jobs:
        print_status('There are no jobs yet. Add one with: talaria jobs add "what to do"')
    for job in jobs:
        task = job.spec.prompt.summary(_MAX_TASK_CHARS)
        print(visible(f"{job.id}  {local_time(job.created)}  {job.state:9}  {task}"))


async def show_job(host: Host, prefix: str, *, as_json: bool) -> None:
    job = await find_job(host, prefix)
    approval_ids = [approval.id for approval in await JobApprovalStore(host.ledger).pending(job.id)]
    if as_json:
        print_json(describe_job(job) | {"approvals": approval_ids})
        return

    options = job.spec.options
    is_abandoned = await JobStore(host.ledger).is_abandoned(job)
    fields = {
        "Job": job.id,
        "State": "its worker has died, and the next will take it up" if is_abandoned else describe_state(job),
        "Task": job.spec.prompt.text(),
        "Folder": options.cwd,
        "Mode": options.mode,
        "Model": options.model,
        "Role": options.role,
        "Skills": ", ".join(job.spec.prompt.skills),
        "Added": f"{local_time(job.created)} by {job.source.replace(':', ' ')}",
        "Session": job.session,
        "Waits for": ", ".join(approval_ids),
        "Deliver": ", ".join(map(name_of_target, job.spec.deliver)),
        "Receipt": f"talaria receipts show {job.session[:8]} {job.turn}" if job.is_finished else "",
    }
    lines = [f"{name + ':':11}{value}" for name, value in fields.items() if value]
    if job.result:
        lines += ["", job.result]
    print(visible("\n".join(lines)))


async def cancel_job(host: Host, prefix: str) -> None:
    """Mark a job as cancelled, wait a while for it to end, and print its state."""
    jobs = JobStore(host.ledger)
    job = await find_job(host, prefix)
    job = await jobs.apply_transition(job.id, job_transitions.cancel)

    deadline = time.monotonic() + _CANCEL_WAIT_S
    while not job.is_finished and time.monotonic() < deadline:
        # Only a worker ends a job. If no other has this one, ours does it.
        await Worker(host, WorkerLog(is_quiet=True), only=job.id).run(waits=False)
        job = await jobs.get(job.id)
        if not job.is_finished:
            await asyncio.sleep(_CANCEL_POLL_S)
    print_status(f"{job.id}: {describe_state(job)}")


async def retry_job(host: Host, prefix: str) -> None:
    _require_user(host)
    jobs = JobStore(host.ledger)
    job = await find_job(host, prefix)
    if not await jobs.is_abandoned(job):  # An abandoned job is due already.
        job_progress = await progress.read_progress(host.ledger, job)
        prompt = progress.next_prompt(job, job_progress.history)
        job = await jobs.apply_transition(job.id, job_transitions.retry(prompt))
    await continue_job(host, job)


async def continue_job(host: Host, job: Job) -> None:
    """Restart a due job if it is a session's background job, and tell the user what will run it."""
    if await restart_if_background(host, job):
        print_status(f"The job {job.id} goes on in the background.")
    else:
        print_status(f"The job {job.id} is due. `talaria worker` or `talaria jobs run-due` goes on with it.")


def _require_user(host: Host) -> None:
    require_user(host.environ, "starts a job", "Use the delegate tool")
