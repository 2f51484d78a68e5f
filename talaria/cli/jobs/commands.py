"""`talaria jobs`: adding, showing, cancelling and retrying."""

import asyncio
import json
import time
from typing import Any

from agent.features.jobs.worker_launch import start_worker
from agent.host.host import Host
from agent.services.jobs import progress
from agent.services.jobs.display import describe_job
from agent.services.jobs.specs import build_job_spec
from agent.services.jobs.worker import Worker
from agent.session.job_specs import name_of_target
from sessions.stores import job_transitions
from sessions.stores.job_approvals import JobApprovalStore
from sessions.stores.jobs import Job, JobStore
from talaria.cli.jobs.display import Progress, find_job, standing
from talaria.cli.ledger.sessions import local_time
from talaria.terminal.command_runner import require_user
from talaria.terminal.output import remark, visible

_CANCEL_WAIT_S = 15


async def add_job(host: Host, cwd: str, task: str, given: dict[str, Any], *, as_json: bool) -> None:
    _require_user(host)
    job = await JobStore(host.ledger).add(await build_job_spec(host, cwd, task, **given))
    print(json.dumps(describe_job(job), indent=2) if as_json else job.id)
    remark(f"Queued in {job.spec.options.mode} mode. `talaria worker` or `talaria jobs run-due` runs it.")


async def list_jobs(host: Host, limit: int | None, *, as_json: bool) -> None:
    jobs = await JobStore(host.ledger).where(limit=limit or -1)
    if as_json:
        print(json.dumps(list(map(describe_job, jobs)), indent=2))
    elif not jobs:
        remark('There are no jobs yet. Add one with: talaria jobs add "what to do"')
    for job in () if as_json else jobs:
        print(visible(f"{job.id}  {local_time(job.created)}  {job.state:9}  {job.spec.prompt.summary(60)}"))


async def show_job(host: Host, prefix: str, *, as_json: bool) -> None:
    job = await find_job(host, prefix)
    pending = [each.id for each in await JobApprovalStore(host.ledger).pending(job.id)]
    if as_json:
        print(json.dumps(describe_job(job) | {"approvals": pending}, indent=2))
        return
    options = job.spec.options
    is_abandoned = await JobStore(host.ledger).is_abandoned(job)
    fields = {
        "Job": job.id,
        "State": "its worker has died, and the next will take it up" if is_abandoned else standing(job),
        "Task": job.spec.prompt.text(),
        "Folder": options.cwd,
        "Mode": options.mode,
        "Model": options.model,
        "Role": options.role,
        "Skills": ", ".join(job.spec.prompt.skills),
        "Added": f"{local_time(job.created)} by {job.source.replace(':', ' ')}",
        "Session": job.session,
        "Waits for": ", ".join(pending),
        "Deliver": ", ".join(map(name_of_target, job.spec.deliver)),
        "Receipt": job.is_finished and f"talaria receipts show {job.session[:8]} {job.turn}",
    }
    lines = [f"{name + ':':11}{value}" for name, value in fields.items() if value]
    print(visible("\n".join(lines) + f"\n\n{job.result}" * bool(job.result)))


async def cancel_job(host: Host, prefix: str) -> None:
    jobs = JobStore(host.ledger)
    job = await jobs.apply_transition((await find_job(host, prefix)).id, job_transitions.cancel)
    deadline = time.monotonic() + _CANCEL_WAIT_S
    while not job.is_finished and time.monotonic() < deadline:
        await Worker(host, Progress(is_quiet=True), only=job.id).run(waits=False)
        if not (job := await jobs.get(job.id)).is_finished:
            await asyncio.sleep(0.1)
    remark(f"{job.id}: {standing(job)}")


async def retry_job(host: Host, prefix: str) -> None:
    _require_user(host)
    jobs, job = JobStore(host.ledger), await find_job(host, prefix)
    if not await jobs.is_abandoned(job):  # which is due as it is
        prompt = progress.next_prompt(job, (await progress.read_progress(host.ledger, job)).history)
        job = await jobs.apply_transition(job.id, job_transitions.retry(prompt))
    await go_on(host, job)


async def go_on(host: Host, job: Job) -> None:
    """One that an editor started has never needed `talaria worker`."""
    if job.source.startswith("session:"):
        await start_worker(job.id, host.environ)
        remark(f"The job {job.id} goes on in the background.")
    else:
        remark(f"The job {job.id} is due. `talaria worker` or `talaria jobs run-due` goes on with it.")


def _require_user(host: Host) -> None:
    require_user(host.environ, "starts a job", "Use the delegate tool")
