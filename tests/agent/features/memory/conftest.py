import pytest

from sessions.stores.memories import USER, Edit, Memories, scope_of
from sessions.stores.proposals import Proposals
from tests.rig.model_server import say


@pytest.fixture
def store(host):
    return Memories(host.ledger.database)


@pytest.fixture
def proposals(host):
    return Proposals(host.ledger.database)


@pytest.fixture
def remember(store, project):
    """Stores a memory as the user would, and returns its id."""

    async def remember(text, *, user=False, folder=project, crew=""):
        scope = USER if user else scope_of(str(folder.resolve()), crew)
        return (await store.change(Edit(scope, "", None, text), 10_000, "the test")).memory

    return remember


@pytest.fixture
def next_prompt(start, model):
    """The system prompt of a new session."""

    async def next_prompt():
        await (await start()).prompt("hello", say("hi"))
        return model.requests[-1]["messages"][0]["content"]

    return next_prompt
