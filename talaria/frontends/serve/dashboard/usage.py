"""The dashboard's API for usage: the figures of `talaria stats`, and the same for each day."""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agent.base.errors import BadRequestError
from sessions.ledger.ledger import SessionRecord
from sessions.reports.receipts import Receipt, ReceiptStep
from sessions.reports.stats import GROUPINGS, Stats, UsageTally
from sessions.stores.charges import charges_since
from talaria.frontends.serve.dashboard.parameters import UsageQuery
from talaria.frontends.serve.dashboard.receipt_reader import ReceiptReader, RunningSum

_MAX_CACHED_PERIODS = 6


class _PeriodUsage:
    """The usage in a run of days, in total and for each day."""

    def __init__(self, first_day: date, day_count: int, zone: ZoneInfo) -> None:
        self.stats = Stats()
        self.days = {first_day + timedelta(days=offset): UsageTally() for offset in range(day_count)}
        self._zone = zone
        self._seen_charges = 0

    def add(self, record: SessionRecord, receipts: list[Receipt]) -> None:
        """Count the turns that ended within the period, unless they have been counted already."""
        for receipt in receipts:
            day = self._tally_for(receipt.ended)
            if day and self.stats.should_count(receipt):
                day.add_turn(receipt)
                self.stats.add([receipt])

    def add_charges(self, charges: list[ReceiptStep]) -> None:
        """Count what was spent outside turns. The list only grows, so its known beginning is skipped."""
        for charge in charges[self._seen_charges :]:
            self._seen_charges += 1
            if day := self._tally_for(charge.time):
                day.add_step(charge)
                self.stats.add_charge(charge)

    def _tally_for(self, timestamp: str) -> UsageTally | None:
        """Return the tally of the day that `timestamp` falls on, or None if that is outside the period."""
        try:
            day = datetime.fromisoformat(timestamp).astimezone(self._zone).date()
        except (ValueError, OverflowError):  # The stored time was tampered with.
            return None
        return self.days.get(day)


class UsageApi:
    def __init__(self, reader: ReceiptReader) -> None:
        self._reader = reader
        self._running_sum_for = lru_cache(_MAX_CACHED_PERIODS)(self._make_running_sum)

    async def report(self, query: UsageQuery) -> object:
        """Report the usage of the last `query.days` days: in total, by day, and by each of the groupings."""
        try:
            zone = ZoneInfo(query.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise BadRequestError(f"zone: {query.zone[:60]!r} is not a known time zone.") from error

        first_day = datetime.now(zone).date() - timedelta(days=query.days - 1)
        running_sum = self._running_sum_for(first_day, query.days, zone)
        day_before = first_day - timedelta(days=1)  # Starting here is early enough for any time zone.
        charges = await charges_since(self._reader.host.ledger, day_before.isoformat())
        usage = await running_sum.current()
        usage.add_charges(charges)
        return {
            "total": usage.stats.total.report(),
            "days": [{"day": day.isoformat(), **tally.report()} for day, tally in usage.days.items()],
            "by": {grouping: usage.stats.report(grouping) for grouping in GROUPINGS},
            "unreadable": sorted(running_sum.unreadable),
        }

    def _make_running_sum(self, first_day: date, day_count: int, zone: ZoneInfo) -> RunningSum[_PeriodUsage]:
        start = datetime.combine(first_day, time.min, zone).astimezone(UTC)
        return RunningSum(
            self._reader, f"{start:%Y-%m-%dT%H:%M:%S}", lambda: _PeriodUsage(first_day, day_count, zone)
        )
