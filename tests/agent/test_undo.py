import asyncio
import os
import shutil
import subprocess
import sys
import time

import pytest

from agent import events
from sessions.receipts import receipts_of
from tests.rig.machine import eventually, picture
from tests.rig.model_server import call, calls, say
from tools.backends import disk

LINES = "".join(f"line {number}\n" for number in range(1, 11))


@pytest.fixture
def file(project):
    (project / "a.txt").write_text(LINES)
    return project / "a.txt"


def configure(home, text):
    (home / "config.toml").write_text(f"find_local_servers = false\n{text}\n")


async def test_undo_takes_back_files_and_conversation_and_redo_restores_both(agent, model, project, file):
    await agent.prompt("first", say("one"))
    before = picture(project)
    changing = calls(
        ("edit_file", {"path": "a.txt", "old_text": "line 2", "new_text": "two"}),
        ("write_file", {"path": "new/deep/b.txt", "content": "b"}),
        ("update_plan", {"steps": [{"text": "step"}]}),
        ("run_command", {"command": "echo c > c.txt"}),
    )
    await agent.prompt("second", changing, say("two"))
    after = picture(project)
    assert "-line 2\n+two" in await agent.command("/diff")

    answer = await agent.command("/undo")
    assert picture(project) == before
    assert "Took back `second`" in answer
    assert agent.user.saw(events.PlanChanged)[-1].steps == ()
    assert "Brought back `second`" in await agent.command("/redo")
    assert picture(project) == after
    assert agent.user.saw(events.PlanChanged)[-1].steps != ()
    await agent.prompt("third", say("three"))
    model.assert_only_grew()

    await agent.command("/rewind 2")
    await agent.prompt("other", say("four"))
    assert picture(project) == before
    assert [m["content"] for m in model.requests[-1]["messages"][1:]] == ["first", "one", "other"]
    assert "nothing to redo" in await agent.command("/redo")


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf ./* .env .gitignore",
        "echo x > .env; echo y >> crlf.txt; chmod 755 key; chmod 700 sub",
        "rm key; mkdir key; touch key/inner; rm -r sub; echo now-a-file > sub",
        "rm -r sub; ln -s ../outside sub; ln -sf crlf.txt link",
        "mv sub moved; mv key KEY; mkdir -p a/b/c",
        "echo x > nested/code.py; cp key 'new\nline %41 é'",
        "chmod u+w frozen; echo x > frozen; chmod a-w frozen",
        pytest.param(
            "echo x > $'\\xff'", marks=pytest.mark.skipif(sys.platform != "linux", reason="any bytes")
        ),
    ],
)
async def test_what_a_command_did_is_undone_to_the_byte_and_the_permission(agent, project, tmp_path, command):
    for name in ("sub/empty", "nested/.git", "../outside"):
        (project / name).mkdir(parents=True)
    (project / ".gitignore").write_text(".env\n")
    (project / ".gitattributes").write_text("* text=auto ident\n")
    for name in (".env", "key", "frozen", "sub/x.py", "nested/code.py", "../outside/x.py"):
        (project / name).write_text(f"$Id$ {name}")
    (project / "crlf.txt").write_bytes(b"a\r\nb\n\0")
    (project / "link").symlink_to("key")
    (project / "key").chmod(0o600)
    (project / "frozen").chmod(0o444)
    before, outside = picture(project), picture(tmp_path / "outside")

    await agent.run(command)
    after = picture(project)
    answer = await agent.command("/undo")

    lost = before.keys() - picture(project).keys()
    assert lost == ({"nested/.git"} if command.startswith("rm -rf") else set())
    assert all(f"`{name}`" in answer.partition("brought back:")[2] for name in lost)
    assert picture(project) == {name: found for name, found in before.items() if name not in lost}
    await agent.command("/redo")
    assert (picture(project), picture(tmp_path / "outside")) == (after, outside)


async def test_moves_deletions_and_edits_of_ignored_or_outside_files_are_undone(agent, project, tmp_path):
    (project / ".gitignore").write_text("build/\n")
    for name in ("build/a", "build/b", "d/e/f", "../outside/g"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(name)
    before = picture(project), picture(tmp_path / "outside")
    changing = calls(
        ("edit_file", {"path": "build/a", "old_text": "a", "new_text": "z"}),
        ("edit_file", {"path": "../outside/g", "old_text": "g", "new_text": "z"}),
        ("delete_file", {"path": "build/b"}),
        ("move_file", {"path": "d", "new_path": "x/y"}),
    )
    await agent.prompt("go", changing, say("ok"))
    assert (project / "x/y/e/f").exists()

    await agent.command("/undo")

    assert (picture(project), picture(tmp_path / "outside")) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_a_later_edit_of_the_users_is_merged(agent, file, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    file.write_bytes(saved(LINES))
    await agent.use("edit_file", path="a.txt", old_text="line 2", new_text="two")
    file.write_bytes(saved(LINES.replace("line 2", "two") + "café\n"))

    assert "keeping the edits made since:\n\n- `a.txt`" in await agent.command("/undo")
    assert file.read_bytes() == saved(LINES + "café\n")


async def test_a_file_that_cannot_be_merged_is_left_alone_and_named(agent, model, project, file):
    await agent.run("sed -i 's/line 2/two/' a.txt; echo b > b.txt; echo c > c.txt")
    file.write_text("mine\n")
    (project / "b.txt").write_text("b, and mine\n")

    left = (await agent.command("/undo")).partition("Left alone")[2]

    assert "`a.txt`" in left
    assert "`b.txt`" in left
    assert {p.name: p.read_text() for p in project.iterdir()} == {"a.txt": "mine\n", "b.txt": "b, and mine\n"}
    await agent.prompt("next", say("ok"))
    assert "a.txt, b.txt" in model.requests[-1]["messages"][1]["content"]


async def test_what_the_user_saves_between_two_commands_is_not_the_agents(agent, project, file):
    def save():
        (project / "mine.txt").write_text("mine")
        file.write_text(file.read_text() + "mine\n")

    second = [save, *call("run_command", command="sed -i 's/line 5/five/' a.txt")]
    await agent.prompt("go", call("run_command", command="sed -i 's/line 2/two/' a.txt"), second, say("ok"))
    assert "mine" not in (await agent.command("/diff")).replace(" mine", "")

    await agent.command("/undo")

    assert (file.read_text(), (project / "mine.txt").read_text()) == (LINES + "mine\n", "mine")


async def test_a_moved_file_stays_if_it_cannot_go_back(agent, project, file):
    await agent.run("mv a.txt b.txt")
    file.write_text("another")

    assert "`b.txt`: it may hold the only copy" in await agent.command("/undo")
    assert (project / "b.txt").read_text() == LINES


async def test_files_that_only_came_into_sight_are_not_taken_for_new_ones(agent, project, tmp_path):
    (project / ".gitignore").write_text("data/\n")
    (project / "data").mkdir()
    (project / "data" / "old").write_text("precious")
    await agent.run("rm .gitignore")
    await agent.command("/undo")
    assert (project / "data" / "old").exists()

    (tmp_path / "download").write_text("the only copy")
    if subprocess.run(["stat", "-c", "%W", project], capture_output=True).stdout.strip() in (b"", b"0"):
        pytest.skip("this file system does not say when a file was made")
    time.sleep(0.05)
    await agent.run("mv ../download .")
    assert "`download`: no copy" in await agent.command("/undo")
    assert (project / "download").exists()


async def test_the_users_repository_is_never_touched(start, project, file, monkeypatch):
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

    await agent.run(f"echo x >> a.txt; {' '.join(git)} commit -qam second")
    assert "`.git`: commits and branches stay" in await agent.command("/undo")


async def test_what_is_past_a_limit_is_named_and_never_deleted(start, home, project):
    configure(home, "limits.checkpoint_file_bytes = 100\nlimits.checkpoint_files = 10")
    (project / "big").write_text("x" * 101)
    agent = await start()
    await agent.run("mv big bigger; mkdir node_modules")

    left = (await agent.command("/undo")).partition("Could not be brought back")[2]
    assert [name for name in ("big", "bigger", "node_modules") if f"`{name}`" not in left] == []
    assert (project / "bigger").exists()

    await agent.run("touch {1..20}")
    await agent.run("touch more")
    assert (await agent.command("/rewind 2")).count("checkpoint_files") == 2
    assert agent.user.saw(events.Notice)[-1].title == "This cannot be undone"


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
    assert "no longer in the store" in await agent.command("/rewind 8")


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


async def test_a_cancelled_command_is_undone_too(agent, model, file):
    model.play(call("run_command", command="rm a.txt; sleep 60"))
    running = asyncio.ensure_future(agent.prompt("go"))
    await asyncio.to_thread(eventually, lambda: not file.exists())
    agent.session.cancel()
    await running

    await agent.command("/undo")

    assert file.read_text() == LINES


async def test_an_edit_that_failed_is_not_recorded_as_a_change(start, file):
    async def change_then_allow():
        file.write_text("mine\n")
        return "once"

    agent = await start("ask")
    agent.user.choices = [change_then_allow]
    await agent.use("edit_file", path="a.txt", old_text="line 2", new_text="two")

    assert await agent.command("/diff") == "No file was changed."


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


async def test_undo_walks_back_turn_by_turn_and_explains_bad_numbers(agent, file):
    assert await agent.command("/undo") == "There is no turn to take back."
    for text in "xyz":
        await agent.run(f"echo {text} > a.txt")
    await agent.command("/clear")
    assert "`/rewind 1`: `/clear`" in await agent.command("/rewind")
    for bad, reason in {"0": "whole number", "two": "whole number", "5": "can be taken back is 4"}.items():
        assert reason in await agent.command(f"/rewind {bad}")

    seen = []
    for command in ["/undo"] * 4 + ["/redo"] * 3:
        await agent.command(command)
        seen.append(file.read_text()[0])
    assert "".join(seen) == "zyxlxyz"


@pytest.mark.parametrize(
    ("command", "copy"),
    [
        ("gzip big", "big.gz"),
        ("tar czf data.tgz data && rm -r data", "data.tgz"),
        ("mv data/x x && sed -i s/x/y/ x", "x"),
    ],
)
async def test_what_may_be_the_only_copy_of_something_lost_is_kept(start, home, project, command, copy):
    configure(home, "limits.checkpoint_file_bytes = 5_000")
    (project / "data").mkdir()
    for name, text in {".gitignore": "data/", "big": "x" * 6_000, "data/x": "x"}.items():
        (project / name).write_text(text)
    agent = await start()
    await agent.run(command)

    assert "Could not be brought back" in await agent.command("/undo")
    assert (project / copy).exists()


async def test_a_move_is_not_half_undone_when_its_source_cannot_be_written(agent, project, file, monkeypatch):
    def full(path, data, **_):
        raise OSError(28, "No space left on device")

    await agent.run("mv a.txt b.txt")
    monkeypatch.setattr(disk, "write", full)

    assert "`a.txt`: No space left" in await agent.command("/undo")
    assert (project / "b.txt").read_text() == LINES
    assert receipts_of(agent.session.id, agent.session.journal.history.stored)[-1].files == ()


async def test_saves_during_a_command_are_spared_or_can_be_had_back(start, model, project, file):
    first, second = await start(), await start()
    model.play(call("run_command", command="touch ran; until test -e ../go; do sleep .01; done"))
    running = asyncio.ensure_future(first.prompt("go"))
    await asyncio.to_thread(eventually, (project / "ran").exists)
    await second.use("write_file", path="theirs", content="another session's")
    file.write_text("mine")
    model.play(say("ok"))
    (project / "../go").touch()
    await running

    assert "`/redo PATH`" in await first.command("/undo")
    await first.prompt("something else", say("ok"))
    await first.command("/redo a.txt")

    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "a.txt": "mine",
        "theirs": "another session's",
    }


async def test_a_session_that_has_moved_does_not_reach_back_into_its_old_folder(agent, project, tmp_path):
    await agent.run("touch made")
    await agent.session.configure(cwd=str(tmp_path / "user"))

    assert "no file was touched" in await agent.command("/undo")
    assert (project / "made").exists()


async def test_undo_passes_over_a_prompt_that_was_withdrawn(agent, model, file):
    model.play(call("run_command", command="rm a.txt; sleep 60"))
    turns = [asyncio.ensure_future(agent.prompt(text)) for text in ("go", "queued")]
    await asyncio.to_thread(eventually, lambda: not file.exists())
    agent.session.cancel()
    await asyncio.gather(*turns)

    assert "Took back `go`" in await agent.command("/undo")
