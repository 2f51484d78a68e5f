from pathlib import Path

import pytest
import pytest_asyncio

from tests.rig.machine import environment
from tests.talaria.frontends.lsp.editor import LspEditor

SETTINGS = "find_local_servers = false\nverify_nudge = false\n"


@pytest.fixture
def env(env):
    Path(env["TALARIA_HOME"], "config.toml").write_text(SETTINGS)
    return env


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_server(tmp_path_factory, model_server):
    editor = LspEditor()
    editor.env = environment(tmp_path_factory.mktemp("lsp"), model_server.url)
    Path(editor.env["TALARIA_HOME"], "config.toml").write_text(SETTINGS)
    await editor.start(editor.env, [], "--stdio")
    yield editor
    assert await editor.stop() == 0


@pytest_asyncio.fixture(loop_scope="module")
async def lsp(shared_server, model):
    """An editor on a process that a module's tests use in turn."""
    shared_server.reset()
    return shared_server


@pytest_asyncio.fixture(loop_scope="module")
async def launch_lsp(env):
    editors = []

    async def start(folders, *arguments, can_ask=True, capabilities=None):
        editors.append(LspEditor(can_ask=can_ask))
        return await editors[-1].start(env, folders, *arguments, capabilities=capabilities)

    yield start
    for editor in editors:
        await editor.stop()
