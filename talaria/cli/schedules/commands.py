"""Adds, lists and changes schedules on the command line."""

import json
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
from sessions.stores.jobs import Job, JobStore
from sessions.stores.schedules import Schedule, ScheduleSpec, ScheduleStore, UnknownScheduleError, job_source
from talaria.terminal.command_runner import given_folder
from talaria.terminal.output import print_status, visible
from talaria.terminal.user_input import read_text

_PREVIEWED = 5


async def add(
    host: Host,
    when: str,
    zone: str | None,
    task: str,
    cwd: Path | None,
    job: Mapping[str, Any],
    *,
    as_json: bool,
) -> None:
    """`job` holds the further arguments of `job_spec`."""
    _require_user(host)
    text = read_text(Path(task)).strip() if task == "-" else task
    spec = await build_job_spec(host, given_folder(cwd), text, **job)
    timing = parse_timing(when, now := datetime.now(UTC), host.environ, zone)
    (due,) = next_times(timing, now, 1)
    added = await ScheduleStore(host.ledger.database).add(ScheduleSpec(timing=timing, job=spec), due)
    print(json.dumps(describe_schedule(added), indent=2) if as_json else added.id)
    terms = {"When": describe_timing(timing), "Next": local_iso(due, timing.zone), **job_terms(spec)}
    for label, value in terms.items():
        print_status(f"{label}: {value}")
    print_status("It runs while `talaria worker` does, or at the next `talaria jobs run-due`.")


async def preview(host: Host, when: str, zone: str | None, *, as_json: bool) -> None:
    timing = parse_timing(when, now := datetime.now(UTC), host.environ, zone)
    shown_in = timing.zone if zone else local_zone(host.environ).key
    times = [local_iso(time, shown_in) for time in next_times(timing, now, _PREVIEWED)]
    if as_json:
        print(json.dumps({"meaning": timing.meaning, "zone": timing.zone, "times": times}, indent=2))
    else:
        print_status(describe_timing(timing))
        print(*times, sep="\n")


async def list_schedules(host: Host, *, as_json: bool) -> None:
    schedules = await ScheduleStore(host.ledger.database).all()
    if not schedules and not as_json:
        print_status("There are no schedules. `talaria schedules add WHEN PROMPT` adds one.")
    await _show(host, schedules, as_json)


async def pause(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    def paused(schedule: Schedule) -> Schedule:
        return replace(schedule, state="paused", due=None) if schedule.state == "active" else schedule

    store = ScheduleStore(host.ledger.database)
    await _show(host, [await store.change(each.id, paused) for each in await _find(store, prefixes)], as_json)


async def resume(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    _require_user(host)
    store = ScheduleStore(host.ledger.database)
    found = list(map(_resumed, await _find(store, prefixes)))  # so that one that cannot be changes none
    await _show(host, [await store.change(each.id, _resumed) for each in found], as_json)


async def remove(host: Host, prefixes: Sequence[str], *, as_json: bool) -> None:
    store = ScheduleStore(host.ledger.database)
    found = await _find(store, prefixes)
    for schedule in found:
        await store.remove(schedule.id)
        print_status(f"Removed {schedule.id}.")
        if (job := await _last_job(host, schedule)) and not job.is_finished:
            print_status(f"Its last job is still {job.state}. `talaria jobs cancel {job.id}` stops that.")
    if as_json:
        print(json.dumps(list(map(describe_schedule, found)), indent=2))


def _resumed(schedule: Schedule) -> Schedule:
    """What was missed during the pause is dropped, unless it was the only run."""
    if schedule.state == "done":
        raise AgentError(f"{schedule.id} has had its only run. Add a new schedule.")
    if schedule.spec is None:
        raise AgentError(f"{schedule.id} cannot be resumed. {schedule.progress.error}")
    if schedule.state == "active":
        return schedule
    try:
        due = next_time(schedule.spec.timing, now := datetime.now(UTC)) or now
    except ValueError as error:
        raise AgentError(f"{schedule.id} cannot be resumed. {error}") from error
    return replace(
        schedule, state="active", due=due, progress=schedule.progress.model_copy(update={"error": ""})
    )


async def _find(store: ScheduleStore, prefixes: Sequence[str]) -> list[Schedule]:
    every, found = await store.all(), dict[str, Schedule]()
    for prefix in (prefix.strip().lower() for prefix in prefixes):
        matches = {each.id: each for each in every if prefix and each.id.startswith(prefix)}
        if not matches:
            raise UnknownScheduleError(prefix)
        if len(matches) > 1:
            raise BadRequestError(f"More than one schedule begins with {prefix!r}: {', '.join(matches)}")
        found |= matches
    return list(found.values())


async def _show(host: Host, schedules: Sequence[Schedule], as_json: bool) -> None:
    if as_json:
        print(json.dumps(list(map(describe_schedule, schedules)), indent=2))
        return
    for schedule in schedules:
        print(visible("\n    ".join(_lines(schedule, await _last_job(host, schedule)))))


def _lines(schedule: Schedule, last: Job | None) -> list[str]:
    head, error = f"{schedule.id}  {schedule.state}", schedule.progress.error
    if schedule.spec is None:
        return [head, error]
    timing, job = schedule.spec.timing, schedule.spec.job
    news = [f"Next: {local_iso(schedule.due, timing.zone)}"] if schedule.due else []
    if last:
        news.append(f"Last job: {last.id}, {last.state}")
    if schedule.due and schedule.due <= datetime.now(UTC):
        is_held = last and not last.is_finished
        news.append("Waits for that job to end" if is_held else "Due now, and waits for `talaria worker`")
    terms = (f"{label}: {value}" for label, value in job_terms(job).items())
    lines = [
        f"{head}  {describe_timing(timing)}",
        job.prompt.summary(100),
        "  ".join(terms),
        "  ".join(news),
        error,
    ]
    return list(filter(None, lines))


async def _last_job(host: Host, schedule: Schedule) -> Job | None:
    return next(iter(await JobStore(host.ledger).where(limit=1, source=job_source(schedule.id))), None)


def _require_user(host: Host) -> None:
    require_user(host.environ, "starts a schedule", "Use the propose_schedule tool")
