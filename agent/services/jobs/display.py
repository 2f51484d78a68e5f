"""Describes a job as JSON, for the command line, the dashboard and deliveries."""

from agent.session.job_specs import name_of_target
from sessions.stores.jobs import Job


def describe_job(job: Job) -> dict[str, object]:
    options = job.spec.options
    return {
        "id": job.id,
        "state": job.state,
        "session": job.session,
        "source": job.source,
        "prompt": job.spec.prompt.text(),
        "cwd": options.cwd,
        "mode": options.mode,
        "model": options.model,
        "role": options.role,
        "skills": list(job.spec.prompt.skills),
        "created": job.created,
        "updated": job.updated,
        "due": job.due if job.state == "queued" else None,
        "failures": job.failures,
        "result": job.result,
        "error": job.error or None,
        "turn": job.turn,
        "receipt": job.receipt or None,
        "deliver": list(map(name_of_target, job.spec.deliver)),
        "deliveries_owed": list(map(name_of_target, job.owed)),
        "delivery_error": job.delivery_error or None,
    }
