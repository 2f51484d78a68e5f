"""What observers hear of a real command's writes."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.rig.machine import eventually, require
from tools.backends.local import LocalWorkspace
from tools.process.supervisor import ProcessSupervisor
from tools.sandbox.private_folders import PrivateFolders
from tools.sandbox.watched_command import can_watch_unconfined, why_no_watch
from tools.workspace.folders import Folders
from tools.workspace.interface import Confinement
from tools.workspace.path_kinds import PathClassifier
from tools.workspace.write_observers import RefusedWriteError, observing_writes


class Recorder:
    def __init__(self, project):
        self.project = project
        self.writes = []
        self.contents_before = {}

    def watch_started(self):
        pass

    def before_write(self, write):
        name = os.path.relpath(write.path, self.project)
        if name == "precious":
            raise RefusedWriteError("precious cannot be kept.")
        if os.path.isfile(write.path):
            self.contents_before.setdefault(name, Path(write.path).read_text())
        self.writes.append((name, write.kind))


@pytest.fixture(autouse=True)
def needs_a_watch():
    require(not why_no_watch(), f"a watch on system calls ({why_no_watch()})")


@pytest.fixture(params=["off", "bubblewrap", "landlock"])
def sandbox(request):
    return request.param


@pytest.fixture
def recorder(project):
    return Recorder(project)


@pytest.fixture
async def run(sandbox, project, tmp_path, recorder):
    processes = ProcessSupervisor({"PATH": os.defpath, "HOME": str(tmp_path)})
    folders = Folders(project)
    workspace = LocalWorkspace(folders, processes, PrivateFolders(tmp_path / "cache"), sandbox=sandbox)
    require(sandbox == "off" or (await workspace.sandboxing()).name, sandbox)

    async def run(command):
        output = bytearray()

        async def collect(data):
            output.extend(data)

        confinement = None if sandbox == "off" else Confinement(PathClassifier(folders, tmp_path))
        with observing_writes(recorder):
            ending = await workspace.run(command, collect, 30, confinement=confinement)
        return ending, output.decode()

    yield run
    await workspace.close()
    await processes.close()


async def test_each_kind_of_write_is_reported_before_it_happens(run, recorder, project):
    for name in ("overwritten", "removed", "moved", "locked", "read"):
        (project / name).write_text(f"old {name}")

    await run("echo new > overwritten; rm removed; mv moved there; chmod 400 locked; cat read; mkdir folder")

    assert list(dict.fromkeys(recorder.writes)) == [
        ("overwritten", "contents"),
        ("removed", "entry"),
        ("moved", "entry"),
        ("there", "entry"),
        ("locked", "attributes"),
        ("folder", "entry"),
    ]
    assert recorder.contents_before == {
        name: f"old {name}" for name in ("overwritten", "removed", "moved", "locked")
    }


async def test_a_write_is_reported_under_the_real_name_of_the_file(run, recorder, project):
    (project / "deep").mkdir()
    (project / "dangling").symlink_to("deep/a")
    (project / "folder").symlink_to("deep")
    (project / "deep" / "d").touch()

    await run(
        "echo > dangling; echo > folder/../deep/b; t=$(mktemp -d); ln -s $PWD/deep $t/out; echo > $t/out/c; "
        "exec 3< deep/d; echo > /dev/fd/3; rm -r $t; cd deep; echo > 'é e'"
    )

    assert [name for name, _ in recorder.writes] == ["deep/a", "deep/b", "deep/c", "deep/d", "deep/é e"]


@pytest.mark.parametrize("sandbox", ["off"])
async def test_a_call_that_is_bound_to_fail_is_not_reported(run, recorder, project):
    (project / "data").mkdir()

    await run("mkdir -p data; rm -f missing; unlink data; echo > /dev/null")

    assert recorder.writes == []


@pytest.mark.parametrize("sandbox", ["off"])
async def test_a_refused_write_fails_and_its_reason_is_given(run, project):
    (project / "precious").write_text("mine")

    ending, output = await run("rm precious; echo > precious")

    assert (project / "precious").read_text() == "mine"
    assert "Operation not permitted" in output
    assert ending.refusals == ("precious cannot be kept.",)


async def test_a_watched_command_has_its_usual_signals(run):
    _, output = await run("yes | head -n 1")

    assert output == "y\n"


@pytest.mark.parametrize("sandbox", ["off"])
async def test_a_process_that_outlives_its_command_can_still_write(run, recorder, project):
    await run("(until [ -e go ]; do sleep 0.02; done; echo > late) > /dev/null 2>&1 &")
    (project / "go").touch()

    await asyncio.to_thread(eventually, (project / "late").exists)
    assert recorder.writes == []


def test_a_command_that_names_a_setuid_program_keeps_its_rights(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    for name, mode in {"sudo": 0o4755, "make": 0o755}.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)

    assert can_watch_unconfined("make install", str(tmp_path))
    assert not can_watch_unconfined("make && sudo make install", str(tmp_path))
    assert not can_watch_unconfined("make install # sudo", str(tmp_path))
