"""Turns the schedules that are due into jobs."""

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from agent.features.schedules.when.next_times import next_time
from sessions.stores.schedules import ScheduleStore

if TYPE_CHECKING:
    from agent.host.host import Host

log = logging.getLogger(__name__)


async def fire_due_schedules(host: "Host", now: datetime | None = None) -> None:
    """Add a job for each due schedule. Many processes may do so at once. With none due, it is one read."""
    now = now or datetime.now(UTC)
    schedules = ScheduleStore(host.ledger.database)
    for schedule_id in await schedules.ready(now):
        fired = await schedules.fire(schedule_id, now, next_time)
        if fired and fired.progress.error:
            log.warning("The schedule %s was paused. %s", fired.id, fired.progress.error)
