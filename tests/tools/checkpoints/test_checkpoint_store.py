import asyncio
import os
import shutil
import subprocess

import pytest

from sessions.reports.receipts import receipts_of
from tests.rig.machine import eventually, picture
from tests.rig.model_server import call, say
from tools.backends import local_files
from tools.checkpoints.survey import untouched_folders

LINES = "".join(f"line {number}\n" for number in range(1, 11))


@pytest.fixture
def file(project):
    (project / "a.txt").write_text(LINES)
    return project / "a.txt"


def configure(home, text):
    (home / "config.toml").write_text(f"find_local_servers = false\n{text}\n")


async def test_checkpoints_never_touch_the_users_repository(start, project, file, monkeypatch):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-C", str(project)]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], check=True)
    repository = picture(project / ".git")
    for name, path in {"DIR": ".git", "INDEX_FILE": ".git/index", "OBJECT_DIRECTORY": ".git/objects"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(project / path))
    monkeypatch.setenv("GIT_WORK_TREE", str(project))
    agent = await start()

    await agent.run("echo x >> a.txt")
    await agent.command("/undo")
    assert (file.read_text(), picture(project / ".git")) == (LINES, repository)


async def test_what_is_past_a_limit_is_named_and_never_deleted(start, home, project):
    configure(home, "limits.checkpoint_file_bytes = 100\nlimits.trash_bytes = 100")
    (project / "big").write_text("x" * 101)
    agent = await start()
    await agent.run("mv big bigger; mkdir node_modules")

    left = (await agent.command("/undo")).partition("Could not be brought back")[2]
    assert [name for name in ("big", "bigger", "node_modules") if f"`{name}`" not in left] == []
    assert (project / "bigger").exists()


@pytest.mark.thorough
async def test_the_oldest_checkpoints_are_dropped_first(start, home, project):
    configure(home, "limits.checkpoint_project_bytes = 500_000")
    (project / "noise").write_text("the first")
    agent = await start()
    for _ in range(8):
        await agent.run("head -c 100000 /dev/urandom > noise")
    before = picture(project)
    await agent.run("head -c 100000 /dev/urandom > noise")

    assert sum(path.stat().st_size for path in home.glob("checkpoints/*/objects/*/*")) <= 500_000
    await agent.command("/undo")
    assert picture(project) == before
    assert "no longer in the store" in await agent.command("/rewind 7")


async def test_deleting_a_session_deletes_its_output_and_checkpoints_and_no_others(
    start, host, home, project
):
    def stored():
        (store,) = home.glob("checkpoints/*")
        command = ["git", f"--git-dir={store}", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.run(command, capture_output=True).stdout

    (project / "kept").write_text("kept for undo")
    first, second = await start(), await start()
    await first.run("echo secret > made; seq 10000")
    await first.run("rm made")
    await second.run("rm kept")
    assert b"secret" in stored()
    assert list(home.glob("output/*/*"))

    await host.delete(first.session.id)
    assert b"secret" not in stored()
    assert not list(home.glob("output/*"))
    await second.command("/undo")
    await second.run("rm kept")
    await second.command("/undo")
    assert (project / "kept").read_text() == "kept for undo"

    await host.delete(second.session.id)
    assert [path.name for path in home.glob("checkpoints/*/*")] == ["lock"]


async def test_a_session_deleted_during_anothers_command_takes_nothing_from_it(
    start, host, home, project, file
):
    first, second = await start(), await start()
    await first.run("touch made")
    second.model.play(
        call("run_command", command="rm a.txt; until test -e ../go; do sleep .01; done"), say("ok")
    )
    running = asyncio.ensure_future(second.prompt("go"))
    await asyncio.to_thread(eventually, lambda: not file.exists())

    await host.delete(first.session.id)
    (project / "../go").touch()
    await running

    assert not list(home.glob("checkpoints/*/tidying-owed"))
    await second.command("/undo")
    assert file.read_text() == LINES


async def test_nothing_runs_when_no_checkpoint_can_be_taken(agent, home, project):
    (home / "checkpoints").write_text("in the way")

    for step in (call("run_command", command="touch made"), call("write_file", path="made", content="x")):
        ending = await agent.prompt("go", step)
        assert "Cannot use the checkpoints" in str(ending.error)
    assert list(project.iterdir()) == []


async def test_without_its_store_undo_changes_no_file_and_says_so(agent, home, file):
    await agent.run("echo x > a.txt; echo y > b.txt")
    shutil.rmtree(home / "checkpoints")

    assert "`a.txt`: its checkpoint is no longer" in await agent.command("/undo")
    await agent.command("/redo")
    await agent.run("rm a.txt b.txt")
    await agent.command("/undo")
    assert (file.read_text(), file.with_name("b.txt").read_text()) == ("x\n", "y\n")


async def test_checkpoints_can_be_turned_off(start, home, project):
    configure(home, "checkpoints = false")
    agent = await start()
    await agent.run("touch made")

    assert "`touch made`: checkpoints are turned off" in await agent.command("/undo")
    assert not os.path.exists(home / "checkpoints")


async def test_no_checkpoint_is_taken_before_the_model_asks_for_a_change(agent, home, file):
    await agent.use("read_file", path="a.txt")

    assert not os.path.exists(home / "checkpoints")


@pytest.mark.parametrize(
    ("command", "copy"),
    [
        ("gzip big", "big.gz"),
        ("tar czf data.tgz data && rm -r data", "data.tgz"),
        ("mv data/x x && sed -i s/x/y/ x", "x"),
    ],
)
async def test_what_may_be_the_only_copy_of_something_lost_is_kept(start, home, project, command, copy):
    configure(home, "limits.checkpoint_file_bytes = 5_000\nlimits.trash_bytes = 1")
    (project / "data").mkdir()
    for name, text in {".gitignore": "data/", "big": "x" * 6_000, "data/x": "xx"}.items():
        (project / name).write_text(text)
    agent = await start()
    await agent.run(command)

    assert "Could not be brought back" in await agent.command("/undo")
    assert (project / copy).exists()


async def test_a_move_is_not_half_undone_when_its_source_cannot_be_written(agent, project, file, monkeypatch):
    def full(path, data, **_):
        raise OSError(28, "No space left on device")

    await agent.run("mv a.txt b.txt")
    monkeypatch.setattr(local_files, "write", full)

    assert "`a.txt`: No space left" in await agent.command("/undo")
    assert (project / "b.txt").read_text() == LINES
    assert receipts_of(agent.session.id, agent.session.journal.history.stored)[-1].files == ()


@pytest.mark.thorough
async def test_no_change_escapes_the_shortcut_for_large_workspaces(agent, project, monkeypatch):
    commands = {
        "same size": "cp -p f ../t; echo b > f; touch -r ../t f",
        "mode": "chmod 600 f",
        "gone": "rm f",
        "new": "touch g",
        "é\nodd": "echo c >> f",
        "deep": "echo d >> sub/f",
        "untouched": "true",
    }
    for name in commands:
        (project / "a" / name / "sub").mkdir(parents=True)
        for path in ("f", "sub/f"):
            (project / "a" / name / path).write_text("a\n")
    before, answers, untouched = picture(project), [], untouched_folders.UntouchedFolderFinder.untouched
    monkeypatch.setattr(untouched_folders, "MIN_FOLDERS", 1)
    monkeypatch.setattr(
        untouched_folders.UntouchedFolderFinder,
        "untouched",
        lambda *given: answers.append(untouched(*given)) or answers[-1],
    )
    await asyncio.sleep(3.1)
    await agent.run("sync")

    await agent.run("; ".join(f"(cd 'a/{name}'; {command})" for name, command in commands.items()))
    await agent.command("/undo")

    assert str(project / "a" / "untouched") in answers[-1]
    assert picture(project) == before
