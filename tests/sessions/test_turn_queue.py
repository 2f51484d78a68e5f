"""Who may write to a session. Two ledgers on one file stand for two processes."""

import pytest

from sessions.ledger.entries import Note, Prompt
from sessions.ledger.errors import LeaseLostError, UnknownSessionError
from sessions.ledger.ledger import Ledger
from sessions.ledger.turn_queue import Delivered, Lease, Obstacle
from sessions.ledger.values import Options, Text

PROMPT = Prompt(parts=(Text(text="Go"),))


@pytest.fixture
async def ours(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    yield ledger
    await ledger.close()


@pytest.fixture
async def other(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    yield ledger
    await ledger.close()


@pytest.fixture
async def session(ours):
    return (await ours.create(Options(cwd="/project"))).id


async def test_a_stuck_holder_can_be_overruled_and_then_writes_nothing(ours, other, session):
    lost = await other.queue(session).claim(None)
    obstacle = await ours.queue(session).claim(None)
    assert isinstance(obstacle, Obstacle)

    lease = await ours.queue(session).claim(None, overrule=obstacle)

    with pytest.raises(LeaseLostError):
        await lost.append(Note(text="theirs"))
    await lost.release()
    await lease.append(Note(text="ours"))
    assert [stored.entry.text for stored in await ours.entries(session)] == ["ours"]


async def test_a_holder_that_has_shown_progress_is_not_overruled(ours, other, session):
    lease = await other.queue(session).claim(None)
    obstacle = await ours.queue(session).claim(None)
    await lease.renew()

    assert isinstance(await ours.queue(session).claim(None, overrule=obstacle), Obstacle)


async def test_prompts_run_in_the_order_in_which_they_were_admitted(ours, other, session):
    first = await other.queue(session).admit(PROMPT)
    second = await ours.queue(session).admit(PROMPT)

    assert await ours.queue(session).claim(second) == Obstacle(admission=first.id)
    assert isinstance(await other.queue(session).claim(first), Lease)


async def test_a_stuck_prompt_is_overtaken_once_and_holds_nobody_up_again(ours, other, session):
    stuck = await other.queue(session).admit(PROMPT)
    queue = ours.queue(session)

    lease = await queue.claim(None, overrule=Obstacle(admission=stuck.id))
    await lease.release()

    assert isinstance(await queue.claim(None), Lease)


async def test_the_prompt_of_a_dead_process_holds_nobody_up_and_is_not_lost(ours, other, session):
    await other.queue(session).admit(PROMPT)
    other.liveness.close()

    lease = await ours.queue(session).claim(None)

    assert [admission.prompt for admission in await lease.abandoned_admissions()] == [PROMPT]


async def test_a_prompt_that_is_admitted_again_after_a_crash_is_queued_once(ours, other, session):
    await other.queue(session).admit(PROMPT)
    other.liveness.close()
    queue = ours.queue(session)

    lease = await queue.claim(await queue.admit(PROMPT, replacing=True))

    assert await lease.abandoned_admissions() == []


async def test_a_prompt_that_a_running_turn_took_in_starts_no_turn(ours, other, session):
    lease = await other.queue(session).claim(None)
    admission = await ours.queue(session).admit(PROMPT)
    await lease.append(PROMPT, admission=admission.id)

    assert await ours.queue(session).claim(admission) == Delivered()


async def test_nothing_is_written_to_a_session_that_another_process_has_deleted(ours, other, session):
    lease = await ours.queue(session).claim(None)
    await other.delete([session])

    with pytest.raises(UnknownSessionError):
        await lease.append(Note(text="late"))
    with pytest.raises(UnknownSessionError):
        await ours.set_title(session, "Late")
    with pytest.raises(UnknownSessionError):
        await ours.set_options(session, Options(cwd="/elsewhere"))


async def test_a_session_is_not_idle_while_another_process_holds_its_lease(ours, other, session):
    lease = await other.queue(session).claim(None)
    assert await ours.idle_since("9999") == []

    await lease.release()
    assert [record.id for record in await ours.idle_since("9999")] == [session]
