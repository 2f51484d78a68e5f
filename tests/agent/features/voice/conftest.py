from pathlib import Path

import pytest

from tests.rig.editor import Editor
from tests.rig.machine import environment
from tests.rig.media_server import KEY, MediaServer


@pytest.fixture(scope="session")
def media_server():
    with MediaServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def media(media_server):
    media_server.reset()
    return media_server


def _set_up(env, media, **changes):
    chosen = {
        "voice.transcribe": "studio/whisper-1",
        "voice.speak": "studio/tts-1",
        "images.model": "studio/gpt-image-1",
        "providers.studio.base_url": media.url,
        "providers.studio.key_variable": "STUDIO_KEY",
    } | {key.replace("_", ".", 1): value for key, value in changes.items()}
    lines = [f"{key} = {value!r}" for key, value in chosen.items()]
    Path(env["TALARIA_HOME"], "config.toml").write_text("\n".join(["find_local_servers = false", *lines]))
    env["STUDIO_KEY"] = KEY


@pytest.fixture
def set_up(env, media):
    """Names the stand-in's models in the settings. `voice_language="de"` sets voice.language."""
    return lambda **changes: _set_up(env, media, **changes)


@pytest.fixture(scope="session")
def studio_process(tmp_path_factory, model_server, media_server):
    env = environment(folder := tmp_path_factory.mktemp("studio"), model_server.url)
    _set_up(env, media_server)
    editor = Editor(env, folder)
    editor.set_up = lambda **changes: _set_up(env, media_server, **changes)
    yield editor
    assert editor.stop() == 0


@pytest.fixture
def studio(studio_process, model, media):
    """An editor with everything set up, on a process that is shared since LiteLLM is slow to load."""
    studio_process.reset()
    studio_process.set_up()
    yield studio_process
    studio_process.assert_well_behaved()
