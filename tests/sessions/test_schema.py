import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from sessions.ledger import migrations
from sessions.ledger.errors import LedgerError
from sessions.ledger.ledger import Ledger
from sessions.ledger.values import Options
from sessions.stores.memories import USER_SCOPE, MemoryEdit, MemoryStore
from sessions.stores.proposals import ProposalStore

RELEASED = Path(__file__).with_name("released")


async def with_ledger(path, action):
    ledger = Ledger(path)
    try:
        return await action(ledger)
    finally:
        await ledger.close()


def version_and_tables(path):
    with closing(sqlite3.connect(path)) as db:
        return migrations.schema_version(db), {row[0] for row in db.execute("SELECT name FROM sqlite_master")}


async def test_a_migration_keeps_the_sessions_and_is_all_or_nothing(tmp_path, monkeypatch):
    path, released = tmp_path / "ledger.db", migrations.MIGRATIONS
    made = await with_ledger(path, lambda ledger: ledger.create(Options(cwd="/project")))
    before = version_and_tables(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, ["CREATE TABLE later (a)", "NOT SQL"]))
    with pytest.raises(LedgerError):
        await with_ledger(path, Ledger.recent)
    assert version_and_tables(path) == before

    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, ["CREATE TABLE later (a)"]))
    assert await with_ledger(path, Ledger.recent) == [made]
    assert version_and_tables(path) == (len(released) + 1, before[1] | {"later"})


async def test_a_ledger_of_the_first_format_takes_memories(tmp_path):
    async def remember(ledger):
        await MemoryStore(ledger.database).change(
            MemoryEdit(USER_SCOPE, "", None, "Use tabs."), 1, "the test"
        )
        return await MemoryStore(ledger.database).facts(), await ledger.recent()

    facts, sessions = await with_ledger(Path(shutil.copy(RELEASED / "1" / "ledger.db", tmp_path)), remember)
    assert ([fact.text for fact in facts], len(sessions)) == (["Use tabs."], 1)


async def test_released_memories_and_their_record_are_read_whole(tmp_path):
    async def read(ledger):
        store = MemoryStore(ledger.database)
        (fact,), (proposal,) = await store.facts(), await ProposalStore(ledger.database).pending("memory")
        assert (fact.text, proposal.old, proposal.subject) == ("Answer in 日本語.", fact.text, fact.id)
        assert [change.new for change in await store.changes()] == [fact.text, "Use spaces.", None]
        assert [use.memory for use in await store.uses()] == [fact.id]
        assert [copy.memory for copy in await store.copies("honcho", [USER_SCOPE])] == [fact.id]

    await with_ledger(Path(shutil.copy(RELEASED / "2" / "ledger.db", tmp_path)), read)
