import pytest

from sessions.stores.memories import USER_SCOPE, MemoryEdit, MemoryStore, project_scope
from sessions.stores.proposals import ProposalStore
from tests.rig.model_server import say


@pytest.fixture
def store(host):
    return MemoryStore(host.ledger.database)


@pytest.fixture
def proposals(host):
    return ProposalStore(host.ledger.database)


@pytest.fixture
def remember(store, project):
    """Stores a memory as the user would, and returns its id."""

    async def remember(text, *, user=False, folder=project, crew=""):
        scope = USER_SCOPE if user else project_scope(str(folder.resolve()), crew)
        return (await store.change(MemoryEdit(scope, "", None, text), 10_000, "the test")).memory

    return remember


@pytest.fixture
def next_prompt(start, model):
    """The system prompt of a new session."""

    async def next_prompt():
        await (await start()).prompt("hello", say("hi"))
        return model.requests[-1]["messages"][0]["content"]

    return next_prompt
