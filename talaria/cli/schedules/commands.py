"""Adds, lists and changes schedules on the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agent.base.errors import AgentError, BadRequestError
from agent.features.schedules.display import describe_schedule, describe_timing, job_terms, local_iso
from agent.features.schedules.when.next_times import next_time, next_times
from agent.features.schedules.when.parser import parse_timing
from agent.features.schedules.when.time_zones import local_zone
from agent.host.host import Host
from agent.services.jobs.specs import build_job_spec
from agent.services.user_only import require_user
from agent.transcript.visible_text import visible
from sessions.stores.jobs import Job, JobStore
from sessions.stores.schedules import Schedule, ScheduleSpec, ScheduleStore, UnknownScheduleError, job_source
from talaria.terminal.command_runner import given_folder
from talaria.terminal.output import print_json, print_status
from talaria.terminal.user_input import read_text

_PREVIEW_COUNT = 5
_MAX_TASK_CHARS = 100


async def add(
    host: Host,
    when: str,
    zone: str | None,
    task: str,
    cwd: Path | None,
    job_options: Mapping[str, Any],
    *,
    as_json: bool,
) -> None:
    """Store a schedule, and print its id. `job_options` holds the further arguments of `build_job_spec`."""
    _require_user(host)
    text = read_text(Path(task)).strip() if task == "-" else task
    job = await build_job_spec(host, given_folder(cwd), text, **job_options)
    now = datetime.now(UTC)
    timing = parse_timing(when, now, host.environ, zone)
    (due,) = next_times(timing, now, 1)
    schedule = await ScheduleStore(host.ledger.database).add(ScheduleSpec(timing=timing, job=job), due)

    if as_json:
        print_json(describe_schedule(schedule))
    else:
        print(schedule.id)
    details = {"When": describe_timing(timing), "Next": local_iso(due, timing.zone), **job_terms(job)}
    for label, value in details.items():
        print_status(f"{label}: {value}")
    print_status("It runs while `talaria worker` does, or at the next `talaria jobs run-due`.")


async def preview(host: Host, when: str, zone: str | None, *, as_json: bool) -> None:
    """Print the next few times that `when` means."""
    now = datetime.now(UTC)
    timing = parse_timing(when, now, host.environ, zone)
    display_zone = timing.zone if zone else local_zone(host.environ).key
    times = [local_iso(time, display_zone) for time in next_times(timing, now, _PREVIEW_COUNT)]
    if as_json:
        print_json({"meaning": timing.meaning, "zone": timing.zone, "times": times})
    else:
        print_status(describe_timing(timing))
        print(*times, sep="\n")


async def list_schedules(host: Host, *, as_json: bool) -> None:
    schedules = await ScheduleStore(host.ledger.database).all()
    if not schedules and not as_json:
        print_status("There are no schedules. `talaria schedules add WHEN PROMPT` adds one.")
    await _print_schedules(host, schedules, as_json=as_json)


async def pause(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    store = ScheduleStore(host.ledger.database)
    schedules = await _find_schedules(store, prefixes)
    changed = [await store.change(schedule.id, _paused) for schedule in schedules]
    await _print_schedules(host, changed, as_json=as_json)


async def resume(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    _require_user(host)
    store = ScheduleStore(host.ledger.database)
    schedules = await _find_schedules(store, prefixes)
    for schedule in schedules:
        _resumed(schedule)  # If one cannot be resumed, this raises before any is changed.
    changed = [await store.change(schedule.id, _resumed) for schedule in schedules]
    await _print_schedules(host, changed, as_json=as_json)


async def remove(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    store = ScheduleStore(host.ledger.database)
    schedules = await _find_schedules(store, prefixes)
    for schedule in schedules:
        await store.remove(schedule.id)
        print_status(f"Removed {schedule.id}.")
        job = await _last_job(host, schedule)
        if job and not job.is_finished:
            print_status(f"Its last job is still {job.state}. `talaria jobs cancel {job.id}` stops that.")
    if as_json:
        print_json([describe_schedule(schedule) for schedule in schedules])


def _paused(schedule: Schedule) -> Schedule:
    if schedule.state != "active":
        return schedule
    return replace(schedule, state="paused", due=None)


def _resumed(schedule: Schedule) -> Schedule:
    """The schedule, active again. A run missed in the pause is dropped, unless it was the only one."""
    if schedule.state == "done":
        raise AgentError(f"{schedule.id} has had its only run. Add a new schedule.")
    if schedule.spec is None:
        raise AgentError(f"{schedule.id} cannot be resumed. {schedule.progress.error}")
    if schedule.state == "active":
        return schedule

    now = datetime.now(UTC)
    try:
        due = next_time(schedule.spec.timing, now) or now
    except ValueError as error:
        raise AgentError(f"{schedule.id} cannot be resumed. {error}") from error
    progress = schedule.progress.model_copy(update={"error": ""})
    return replace(schedule, state="active", due=due, progress=progress)


async def _find_schedules(store: ScheduleStore, prefixes: Sequence[str]) -> list[Schedule]:
    """The schedules whose ids start with `prefixes`. Raises unless each prefix fits exactly one."""
    schedules = await store.all()
    found: dict[str, Schedule] = {}
    for given in prefixes:
        prefix = given.strip().lower()
        matches = {schedule.id: schedule for schedule in schedules if schedule.id.startswith(prefix)}
        if not prefix or not matches:
            raise UnknownScheduleError(prefix)
        if len(matches) > 1:
            raise BadRequestError(f"More than one schedule begins with {prefix!r}: {', '.join(matches)}")
        found.update(matches)
    return list(found.values())


async def _print_schedules(host: Host, schedules: Sequence[Schedule], *, as_json: bool) -> None:
    if as_json:
        print_json([describe_schedule(schedule) for schedule in schedules])
        return
    for schedule in schedules:
        lines = _schedule_lines(schedule, await _last_job(host, schedule))
        print(visible("\n    ".join(lines)))


def _schedule_lines(schedule: Schedule, last_job: Job | None) -> list[str]:
    """A heading, and then the schedule's task, its options, its progress and any error."""
    heading = f"{schedule.id}  {schedule.state}"
    if schedule.spec is None:  # What was stored cannot be read.
        return [heading, schedule.progress.error]

    job = schedule.spec.job
    timing = schedule.spec.timing
    lines = [
        f"{heading}  {describe_timing(timing)}",
        job.prompt.summary(_MAX_TASK_CHARS),
        "  ".join(f"{label}: {value}" for label, value in job_terms(job).items()),
        _describe_progress(schedule.due, timing.zone, last_job),
        schedule.progress.error,
    ]
    return [line for line in lines if line]


def _describe_progress(due: datetime | None, zone: str, last_job: Job | None) -> str:
    """When a schedule runs next, how its last job stands, and what it waits for if it is overdue."""
    parts = []
    if due:
        parts.append(f"Next: {local_iso(due, zone)}")
    if last_job:
        parts.append(f"Last job: {last_job.id}, {last_job.state}")
    if due and due <= datetime.now(UTC):
        is_blocked = last_job and not last_job.is_finished
        parts.append("Waits for that job to end" if is_blocked else "Due now, and waits for `talaria worker`")
    return "  ".join(parts)


async def _last_job(host: Host, schedule: Schedule) -> Job | None:
    jobs = await JobStore(host.ledger).where(limit=1, source=job_source(schedule.id))
    return jobs[0] if jobs else None


def _require_user(host: Host) -> None:
    require_user(host.environ, "starts a schedule", "Use the propose_schedule tool")
