"""The figures of `talaria stats`, and the same for each day."""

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

_PERIODS_KEPT = 6


class _Figures:
    def __init__(self, first: date, count: int, zone: ZoneInfo) -> None:
        self.whole, self.days = Stats(), {first + timedelta(each): UsageTally() for each in range(count)}
        self._zone, self._charged = zone, 0

    def add(self, _: SessionRecord, receipts: list[Receipt]) -> None:
        for receipt in receipts:
            if (day := self._day_of(receipt.ended)) and self.whole.should_count(receipt):
                day.add_turn(receipt)
                self.whole.add([receipt])

    def add_charges(self, charges: list[ReceiptStep]) -> None:
        """The list only grows, so those that were added before are passed over."""
        for charge in charges[self._charged :]:
            self._charged += 1
            if day := self._day_of(charge.time):
                day.add_step(charge)
                self.whole.add_charge(charge)

    def _day_of(self, moment: str) -> UsageTally | None:
        try:
            return self.days.get(datetime.fromisoformat(moment).astimezone(self._zone).date())
        except (ValueError, OverflowError):  # it was tampered with
            return None


class UsageApi:
    def __init__(self, reader: ReceiptReader) -> None:
        @lru_cache(_PERIODS_KEPT)
        def sum_of(first: date, count: int, zone: ZoneInfo) -> RunningSum[_Figures]:
            since = datetime.combine(first, time.min, zone).astimezone(UTC)
            return RunningSum(reader, f"{since:%Y-%m-%dT%H:%M:%S}", lambda: _Figures(first, count, zone))

        self._sum_of, self._ledger = sum_of, reader.host.ledger

    async def report(self, asked: UsageQuery) -> object:
        try:
            zone = ZoneInfo(asked.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise BadRequestError(f"zone: {asked.zone[:60]!r} is not a known time zone.") from error
        first = datetime.now(zone).date() - timedelta(asked.days - 1)
        running = self._sum_of(first, asked.days, zone)
        charges = await charges_since(self._ledger, f"{first - timedelta(1)}")  # early enough for any zone
        figures = await running.current()
        figures.add_charges(charges)
        return {
            "total": figures.whole.total.report(),
            "days": [{"day": day.isoformat(), **tally.report()} for day, tally in figures.days.items()],
            "by": {by: figures.whole.report(by) for by in GROUPINGS},
            "unreadable": sorted(running.unreadable),
        }
