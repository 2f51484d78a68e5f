"""What format 2 stored of unattended work. The file is never edited, and must always open."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from agent.features.schedules.when.next_times import next_time
from sessions.reports.receipts import receipts_of
from sessions.stores.inbox import InboxContent, InboxStore
from sessions.stores.job_approvals import JobApprovalAnswer, JobApprovalStore
from sessions.stores.jobs import JobStore
from sessions.stores.schedules import ScheduleStore


@pytest.fixture
def ledger(home, host):
    shutil.copy(Path(__file__).with_name("released") / "2/unattended.db", home / "ledger.db")
    return host.ledger


async def test_released_jobs_keep_their_results_and_their_questions(ledger):
    parked, done = await JobStore(ledger).where()
    (receipt,) = receipts_of(done.session, await ledger.entries(done.session))
    assert (done.result, done.receipt) == ("Café done.", receipt.hash)
    assert done.spec.deliver == (f"{done.spec.options.cwd}/out.md",)

    (pending,) = await JobApprovalStore(ledger).pending()
    assert (parked.state, pending.job, pending.request.card.title) == ("parked", parked.id, "Create 文件.txt")
    assert (await ledger.entries(parked.session))[-1].entry.kind == "parked"
    assert (
        await JobApprovalStore(ledger).answer(pending.id, JobApprovalAnswer(choice="once", by="the test"))
    ).state == "queued"


async def test_released_schedules_keep_their_times(ledger):
    saturday = datetime(2030, 6, 1, tzinfo=UTC)
    weekdays, interval, once = [each.spec.timing for each in await ScheduleStore(ledger.database).all()]
    assert next_time(weekdays, saturday) == datetime(2030, 6, 3, 7, tzinfo=UTC)
    assert next_time(once, saturday) == datetime(2099, 1, 2, 2, 4, tzinfo=UTC)
    first = next_time(interval, saturday)
    assert (next_time(interval, first) - first).total_seconds() == 90 * 60


async def test_a_released_inbox_keeps_its_items_and_knows_their_replays(ledger):
    inbox = InboxStore(ledger)
    new, ignored = await inbox.recent()
    assert ([new], ignored.outcome.rule) == (await inbox.unsorted(9), "quiet")
    assert await inbox.content(ignored.id) == InboxContent(event="push", payload={"ref": "文件"})
    assert await inbox.add("hook", ["k1"], InboxContent(), per_minute=9, keep=9) == "replay"
