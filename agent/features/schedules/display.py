"""Describes schedules, in words for people and as JSON for scripts."""

from datetime import datetime
from zoneinfo import ZoneInfoNotFoundError

from agent.features.schedules.when.time_zones import stored_zone
from agent.session.job_specs import name_of_target
from sessions.stores.jobs import JobSpec
from sessions.stores.schedules import Schedule, Timing


def describe_timing(timing: Timing) -> str:
    return f"{timing.meaning} ({timing.zone})"


def local_iso(time: datetime, zone: str) -> str:
    """The time in ISO 8601, in the named time zone if this machine knows it."""
    try:
        return time.astimezone(stored_zone(zone)).isoformat(timespec="seconds")
    except (ZoneInfoNotFoundError, ValueError, OSError):  # Such a schedule must still be listed.
        return time.isoformat(timespec="seconds")


def job_terms(job: JobSpec) -> dict[str, str]:
    """Where and how a job runs, as labelled texts. What was left to the settings is left out."""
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
    """The schedule as a JSON object. If its stored specification is damaged, most fields are null."""
    timing = schedule.spec.timing if schedule.spec else None
    job = schedule.spec.job if schedule.spec else None
    progress = schedule.progress
    return {
        "id": schedule.id,
        "state": schedule.state,
        "when": timing.phrase if timing else None,
        "meaning": timing.meaning if timing else None,
        "zone": timing.zone if timing else None,
        "next": local_iso(schedule.due, timing.zone) if timing and schedule.due else None,
        "prompt": job.prompt.text() if job else None,
        "cwd": job.options.cwd if job else None,
        "mode": job.options.mode if job else None,
        "model": job.options.model if job else None,
        "role": job.options.role if job else None,
        "skills": list(job.prompt.skills) if job else [],
        "deliver": [name_of_target(target) for target in job.deliver] if job else [],
        "created": schedule.created,
        "runs": progress.runs,
        "last_run": progress.last_run,
        "last_job": progress.last_job,
        "error": progress.error or None,
    }
