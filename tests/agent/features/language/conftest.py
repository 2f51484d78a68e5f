import asyncio
import json
import sys
from pathlib import Path

import pytest

from agent.config.projects import Project
from tests.rig.editor import PATIENCE_S

FAKE = Path(__file__).with_name("fake_server.py")


class Toy:
    """The settings for the fake server, and what it has been sent."""

    def __init__(self, folder, configure):
        self.folder, self.hold, self._configure = folder, folder / "hold", configure
        self.script = FAKE
        folder.mkdir()

    def set_up(self, *habits, sandbox="off", more=""):
        command = [str(Path(sys.executable).resolve()), "-IS", str(self.script), str(self.folder), *habits]
        self._configure(
            f'sandbox = "{sandbox}"\nfind_local_servers = false\nverify_nudge = false\n'
            f'[language_servers.toy]\ncommand = {json.dumps(command)}\nextensions = ["toy"]\n{more}'
        )

    def log(self):
        log = self.folder / "log"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def starts(self):
        return [entry for entry in self.log() if "pid" in entry]

    def sent(self, method):
        return [entry["params"] for entry in self.log() if entry.get("method") == method]

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while not condition():
                await asyncio.sleep(0.01)


@pytest.fixture
def env(env):
    del env["TALARIA_USE_LANGUAGE_SERVERS"]
    return env


@pytest.fixture
def trust(host, project):
    return lambda trusted: Project(host.home, str(project)).set_trust(trusted=trusted)


@pytest.fixture
def toy(tmp_path, configure, trust, monkeypatch):
    """In a trusted folder, with rounds that wait as long as it takes."""
    monkeypatch.setattr("agent.features.language.feature._WAIT_BUDGET_S", PATIENCE_S)
    trust(True)
    toy = Toy(tmp_path / "signals", configure)
    toy.set_up()
    return toy
