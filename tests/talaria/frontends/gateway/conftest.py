import pytest

from tests.rig.chat_apps.pigeon import Loft
from tests.rig.machine import environment


@pytest.fixture(scope="module")
def shared_loft(tmp_path_factory, model_server):
    loft = Loft(environment(tmp_path_factory.mktemp("gateway"), model_server.url), "most_chars = 1000")
    with loft.gateway:
        yield loft
    assert loft.gateway.process.returncode == 0
    assert "unexpected" not in "".join(loft.gateway.lines).lower()


@pytest.fixture
def loft(shared_loft, model):
    """A running gateway that a module's tests use in turn, since starting one is the slow part."""
    return shared_loft
