"""Another file is copied over the ledger's while Talaria has it open."""

import os
import shutil
import subprocess

import pytest

from sessions.ledger import hash_chain
from sessions.ledger.entries import Note
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options
from tests.rig.machine import query


async def add_session(ledger, title, entries=1):
    record = await ledger.create(Options(cwd="/project"))
    notes = (Note(text=title * 500),) * entries
    await ledger.database.write(lambda db: hash_chain.append_entries(db, record.id, notes))
    return record.id


async def closed_ledger(folder, entries):
    ledger = Ledger(folder / "ledger.db")
    session = await add_session(ledger, folder.name, entries)
    await ledger.close()
    return folder / "ledger.db", session


def sessions_in(home):
    assert query(home, "PRAGMA integrity_check") == [("ok",)]
    return {session for (session,) in query(home, "SELECT id FROM sessions")}


@pytest.mark.parametrize("entries", [1, 50, 200], ids=["smaller", "as large", "larger"])
@pytest.mark.parametrize("has_log", [False, True])
async def test_every_user_of_the_ledger_is_stopped_and_the_copy_stays_sound(tmp_path, entries, has_log):
    other, _ = await closed_ledger(tmp_path / "them", entries)
    path, _ = await closed_ledger(tmp_path / "ours", 50)
    ledgers = [Ledger(path), Ledger(path)]
    for ledger in ledgers:
        await (add_session(ledger, "more") if has_log else ledger.recent())

    shutil.copy(other, path)

    for ledger in ledgers:
        with pytest.raises(LedgerError, match="was overwritten"):
            await add_session(ledger, "lost")
        await ledger.close()
    assert path.read_bytes() == other.read_bytes()


async def test_sessions_that_the_log_still_holds_are_added_to_the_copy(tmp_path):
    other, theirs = await closed_ledger(tmp_path / "them", 50)
    ledger = Ledger(tmp_path / "ledger.db")
    before = await add_session(ledger, "before")

    shutil.copy(other, tmp_path)
    after = await add_session(ledger, "after")
    await ledger.close()

    assert sessions_in(tmp_path) == {theirs, before, after}


@pytest.mark.parametrize("put", [shutil.copy, os.replace])
async def test_closing_does_not_damage_a_file_that_has_taken_the_ledgers_place(tmp_path, put):
    other, theirs = await closed_ledger(tmp_path / "them", 200)
    path, _ = await closed_ledger(tmp_path / "ours", 50)
    ledger = Ledger(path)
    await add_session(ledger, "more")

    put(other, path)
    await ledger.close()

    assert sessions_in(path.parent) == {theirs}


async def test_a_file_that_was_moved_just_before_closing_is_whole(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    session = await add_session(ledger, "kept")

    (tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "ledger.db", tmp_path / "moved")
    await ledger.close()

    assert sessions_in(tmp_path / "moved") == {session}


async def test_what_other_programs_rightly_do_to_the_file_is_not_taken_for_a_copy(tmp_path):
    path, first = await closed_ledger(tmp_path, 50)
    ledger, other = Ledger(path), Ledger(path)
    doomed = await add_session(ledger, "doomed", 50)

    os.utime(path)
    await ledger.recent()
    await other.delete([doomed])
    query(tmp_path, "VACUUM")
    query(tmp_path, "PRAGMA wal_checkpoint(TRUNCATE)")
    last = await add_session(ledger, "last")

    assert not ledger.database.warnings
    await other.close()
    await ledger.close()
    assert sessions_in(tmp_path) == {first, last}


async def test_the_log_of_a_killed_process_is_not_laid_over_a_restored_backup(tmp_path):
    backup, theirs = await closed_ledger(tmp_path / "them", 200)
    path, first = await closed_ledger(tmp_path / "ours", 50)
    ledger = Ledger(path)
    second = await add_session(ledger, "more")
    restored, untouched = (
        shutil.copytree(path.parent, tmp_path / name) for name in ("restored", "untouched")
    )
    await ledger.close()

    shutil.copy(backup, restored)

    for home, sessions in ((restored, {theirs}), (untouched, {first, second})):
        ledger = Ledger(home / "ledger.db")
        new = await add_session(ledger, "new")
        await ledger.close()
        assert sessions_in(home) == {*sessions, new}


async def test_a_backup_that_is_copied_along_with_its_log_keeps_what_that_holds(tmp_path):
    path, first = await closed_ledger(tmp_path / "ours", 50)
    ledger = Ledger(path)
    second = await add_session(ledger, "in the log")
    subprocess.run("cp -r ours backup", shell=True, cwd=tmp_path, check=True)
    await add_session(ledger, "later")

    subprocess.run("cp backup/* ours", shell=True, cwd=tmp_path, check=True)
    await ledger.close()

    assert sessions_in(path.parent) == {first, second}
