"""Schedules as scripts and people are shown them."""

from datetime import datetime
from zoneinfo import ZoneInfoNotFoundError

from agent.features.schedules.when.time_zones import stored_zone
from agent.session.job_specs import name_of_target
from sessions.stores.jobs import JobSpec
from sessions.stores.schedules import Schedule, Timing


def describe_timing(timing: Timing) -> str:
    return f"{timing.meaning} ({timing.zone})"


def local_iso(time: datetime, zone: str) -> str:
    try:
        return time.astimezone(stored_zone(zone)).isoformat(timespec="seconds")
    except (ZoneInfoNotFoundError, ValueError, OSError):  # such a schedule must still be listed
        return time.isoformat(timespec="seconds")


def job_terms(job: JobSpec) -> dict[str, str]:
    """Where and how it runs, by label. What was left to the settings is left out."""
    options = job.options
    terms = {
        "Folder": ", ".join([options.cwd, *options.extra_roots]),
        "Mode": options.mode,
        "Backend": options.backend,
        "Model": options.model,
        "Role": options.role,
        "Skills": ", ".join(job.prompt.skills),
        "Deliver": ", ".join(map(name_of_target, job.deliver)),
    }
    return {label: value for label, value in terms.items() if value}


def describe_schedule(schedule: Schedule) -> dict[str, object]:
    """Of a damaged one, most is null."""
    spec, progress = schedule.spec, schedule.progress
    timing, job = (spec.timing, spec.job) if spec else (None, None)
    return {
        "id": schedule.id,
        "state": schedule.state,
        "when": timing and timing.phrase,
        "meaning": timing and timing.meaning,
        "zone": timing and timing.zone,
        "next": timing and schedule.due and local_iso(schedule.due, timing.zone),
        "prompt": job and job.prompt.text(),
        "cwd": job and job.options.cwd,
        "mode": job and job.options.mode,
        "model": job and job.options.model,
        "role": job and job.options.role,
        "skills": list(job.prompt.skills if job else ()),
        "deliver": list(map(name_of_target, job.deliver if job else ())),
        "created": schedule.created,
        "runs": progress.runs,
        "last_run": progress.last_run,
        "last_job": progress.last_job,
        "error": progress.error or None,
    }
