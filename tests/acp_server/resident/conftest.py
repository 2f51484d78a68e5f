import pytest

from tests.rig.editor import TALARIA, Editor
from tests.rig.machine import environment
from tests.rig.resident import Served

PROXY = "https://box.example.net"


@pytest.fixture(scope="session")
def served(tmp_path_factory, model_server):
    folder = tmp_path_factory.mktemp("served")
    env = environment(folder, model_server.url) | {"WHOSE": "the host's"}
    with Served(env, folder, "--origin", PROXY) as served:
        served.env = env
        yield served
    assert served.process.returncode == 0


@pytest.fixture
def attach(served, model, tmp_path):
    """Starts an editor on `talaria acp --attach`."""
    editors = []

    def start(*flags, **variables):
        editors.append(Editor(served.env | variables, tmp_path, (*TALARIA, "acp", "--attach", *flags)))
        return editors[-1]

    yield start
    for editor in editors:
        editor.stop()
        assert editor.violations == []
