import pytest

from tests.rig.editor_v2 import EditorV2
from tests.rig.machine import environment


@pytest.fixture(scope="module")
def process(tmp_path_factory, model_server):
    folder = tmp_path_factory.mktemp("v2")
    editor = EditorV2(environment(folder, model_server.url), folder)
    yield editor
    assert editor.stop() == 0


@pytest.fixture
def client(process, model):
    process.reset()
    yield process
    if process.session:
        process.request("session/delete", sessionId=process.session)
    assert process.violations == []


@pytest.fixture
def launch_v2(env, tmp_path):
    editors = []

    def start():
        editors.append(EditorV2(env, tmp_path))
        return editors[-1]

    yield start
    for editor in editors:
        assert (editor.stop(), editor.violations) == (0, [])
