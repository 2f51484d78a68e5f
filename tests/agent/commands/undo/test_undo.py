import asyncio
import subprocess
import sys
import time

import pytest

from agent.transcript import events
from tests.rig.machine import eventually, picture
from tests.rig.model_server import call, calls, say

LINES = "".join(f"line {number}\n" for number in range(1, 11))


@pytest.fixture
def file(project):
    (project / "a.txt").write_text(LINES)
    return project / "a.txt"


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
    await agent.command("/undo")

    assert picture(project) == before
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


async def test_saves_during_a_command_are_spared(start, model, project, file):
    first, second = await start(), await start()
    model.play(call("run_command", command="touch ran; until test -e ../go; do sleep .01; done"))
    running = asyncio.ensure_future(first.prompt("go"))
    await asyncio.to_thread(eventually, (project / "ran").exists)
    await second.use("write_file", path="theirs", content="another session's")
    file.write_text("mine")
    model.play(say("ok"))
    (project / "../go").touch()
    await running

    first.user.choices = ["reject"]  # It is asked only where a command's writes are not reported.
    assert "`a.txt`" in (await first.command("/undo")).partition("Left alone")[2]

    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "a.txt": "mine",
        "theirs": "another session's",
    }


async def test_one_undone_file_can_be_had_back_after_later_turns(agent, project):
    await agent.run("echo a > a; echo b > b")
    await agent.command("/undo")
    await agent.prompt("something else", say("ok"))

    await agent.command("/redo a")

    assert [path.name for path in project.iterdir()] == ["a"]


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
