"""Long reads run on read-only connections, beside the writer."""

import asyncio
import subprocess
import sys
import threading

import pytest

from sessions.ledger import hash_chain
from sessions.ledger.entries import Note
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options
from tests.rig.machine import query
from tests.rig.model_server import say

COUNT = "SELECT count(*) FROM entries"
ENDLESS = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up"


@pytest.fixture
async def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    yield ledger
    await ledger.close()


async def add_session(ledger, entries=1):
    record = await ledger.create(Options(cwd="/project"))
    notes = (Note(text="private " * 500),) * entries
    await ledger.database.write(lambda db: hash_chain.append_entries(db, record.id, notes))
    return record.id


async def start_endless_read(ledger):
    """Return a task that counts entries. Its first attempt holds a snapshot until it is interrupted."""
    is_open = asyncio.Event()

    async def read(snapshot):
        (count,) = await snapshot.fetch_one(COUNT)
        if not is_open.is_set():
            is_open.set()
            await snapshot.fetch_all(ENDLESS)
        return count

    task = asyncio.create_task(ledger.database.read_snapshot(read))
    await is_open.wait()
    return task


async def test_a_turn_is_stored_while_a_read_is_held_open(agent, host):
    is_open, turn_has_ended = asyncio.Event(), asyncio.Event()

    async def read(snapshot):
        before = await snapshot.fetch_one(COUNT)
        is_open.set()
        await turn_has_ended.wait()
        return before, await snapshot.fetch_one(COUNT)

    reading = asyncio.create_task(host.ledger.database.read_snapshot(read))
    await is_open.wait()
    ending = await agent.prompt("go", say("Done."))
    stored = await host.ledger.entries(agent.session.id)
    turn_has_ended.set()

    assert (ending.reason, stored[-1].entry.kind) == ("end_turn", "turn_ended")
    assert await reading == ((0,), (0,))


async def test_a_first_turn_opens_no_reader(start, host, monkeypatch):
    reads = []
    monkeypatch.setattr(host.ledger.database, "read_snapshot", reads.append)

    agent = await start()

    assert (await agent.prompt("go", say("Done."))).reason == "end_turn"
    assert reads == []


async def test_many_sessions_are_read_in_order_across_batches(ledger, monkeypatch):
    monkeypatch.setattr("sessions.ledger.ledger._ENTRIES_PER_BATCH", 4)
    sizes = [3, 0, 2, 9, 1]
    records = [await ledger.get(await add_session(ledger, size)) for size in sizes]

    read = [(record, len(rows)) async for record, rows in ledger.entry_rows_of_many(records)]

    assert read == list(zip(records, sizes, strict=True))


async def test_a_snapshot_cannot_write(ledger):
    with pytest.raises(LedgerError, match="readonly"):
        await ledger.database.fetch_all("DELETE FROM sessions")


async def test_a_cancelled_read_is_interrupted_and_its_thread_ends(ledger):
    await add_session(ledger)
    threads_before = set(threading.enumerate())
    reading = await start_endless_read(ledger)
    (reader_thread,) = set(threading.enumerate()) - threads_before

    reading.cancel()

    with pytest.raises(asyncio.CancelledError):
        await reading
    reader_thread.join()


async def test_deleting_frees_the_space_under_a_read_which_then_starts_again(ledger, tmp_path):
    session = await add_session(ledger, entries=200)
    reading = await start_endless_read(ledger)

    await ledger.delete([session])

    assert await reading == 0
    assert (tmp_path / "ledger.db-wal").stat().st_size == 0
    assert (tmp_path / "ledger.db").stat().st_size < 400_000


async def test_a_file_that_is_moved_under_a_read_is_whole_and_is_rescued(ledger, tmp_path):
    await add_session(ledger)
    reading = await start_endless_read(ledger)
    await add_session(ledger)

    (tmp_path / "moved").mkdir()
    (tmp_path / "ledger.db").rename(tmp_path / "moved" / "ledger.db")
    await ledger.create(Options(cwd="/project"))

    assert await reading == 2
    assert query(tmp_path / "moved", COUNT) == [(2,)]


async def test_a_file_that_is_overwritten_under_a_read_gives_no_result_and_stays_sound(tmp_path):
    path, other_path = tmp_path / "ledger.db", tmp_path / "other" / "ledger.db"
    for each_path, entries in ((path, 50), (other_path, 5)):
        closed = Ledger(each_path)
        await add_session(closed, entries)
        await closed.close()
    ledger = Ledger(path)

    async def read(snapshot):
        await snapshot.fetch_one(COUNT)
        path.write_bytes(other_path.read_bytes())

    with pytest.raises(LedgerError, match="was overwritten"):
        await ledger.database.read_snapshot(read)
    await ledger.close()
    assert path.read_bytes() == other_path.read_bytes()


async def test_closing_interrupts_a_read_and_leaves_no_log(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    await add_session(ledger)
    reading = await start_endless_read(ledger)

    await ledger.close()

    with pytest.raises(LedgerError, match="shutting down"):
        await reading
    assert not (tmp_path / "ledger.db-wal").exists()


def test_a_process_exits_quietly_at_any_point_of_a_read(tmp_path):
    script = f"""
import asyncio, pathlib, sys
from sessions.ledger.database import Database

async def leave_a_read_behind(database, loop_rounds):
    await database.fetch_all("SELECT 1")
    reading = asyncio.create_task(database.fetch_all({ENDLESS!r}))
    for _ in range(loop_rounds):
        await asyncio.sleep(0.0001)

database = Database(pathlib.Path(sys.argv[1]))
for loop_rounds in range(15):
    asyncio.run(leave_a_read_behind(database, loop_rounds))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "ledger.db"], capture_output=True, text=True, check=False
    )

    assert (done.returncode, done.stderr) == (0, "")
