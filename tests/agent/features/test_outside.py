import asyncio
import os
import re

import pytest

from agent.transcript import events
from tests.rig.editor import PATIENCE_S
from tests.rig.host import Driver, User
from tests.rig.model_server import call, say
from tools.base.file_watcher import FileWatcher

CHANGED = "have changed since you read them"


def last(model):
    return str(model.requests[-1]["messages"][-1])


async def test_a_read_file_that_the_user_changes_is_named_once_at_the_next_step(agent, model, project):
    for name in ("a.py", "b.py", "touched.py", "unread.py"):
        (project / name).write_text("x = 1\n")

    def meanwhile(request):
        (project / "a.py").write_text("x = 2\n")
        (project / "unread.py").write_text("x = 2\n")
        (project / "b.py").unlink()
        (project / "touched.py").write_bytes(b"x = 1\r\n")
        return call("search", pattern="y")

    reads = [call("read_file", path=name) for name in ("a.py", "b.py", "touched.py")]
    await agent.prompt("go", *reads, meanwhile, say("done"))
    note = last(model)
    await agent.prompt("more", say("done"))

    assert CHANGED in note
    assert [name in note for name in ("- a.py", "- b.py (deleted)", "touched", "unread")] == [1, 1, 0, 0]
    assert model.bodies[-1].decode().count(CHANGED) == 1
    model.assert_only_grew()


async def test_a_commands_change_is_told_and_the_models_own_edits_are_not(agent, model, project):
    (project / "a.txt").write_text("one\n")
    await agent.use("read_file", path="a.txt")
    await agent.use("edit_file", path="a.txt", old_text="one", new_text="two")
    await agent.use("move_file", path="a.txt", new_path="b.txt")
    await agent.use("write_file", path="c.txt", content="c")
    await agent.use("delete_file", path="c.txt")
    assert CHANGED.encode() not in model.bodies[-1]

    await agent.run("echo three > b.txt")

    assert "- b.txt" in last(model)


async def test_a_change_made_while_the_session_was_closed_is_told(host, agent, model, project):
    for name in ("a.txt", "b.txt"):
        (project / name).write_text("one\n")
        await agent.use("read_file", path=name)
    await host.close(agent.session.id)
    await asyncio.sleep(0.02)  # file times are coarse
    (project / "a.txt").write_text("two\n")

    user = User()
    await Driver(await host.open(user.make_frontend, agent.session.id), user, model).prompt(
        "go on", say("done")
    )

    assert "- a.txt" in last(model)
    assert "b.txt" not in last(model)


async def test_a_reopened_session_is_told_of_each_later_change_once(host, agent, model, project):
    async def reopen():
        await host.close(agent.session.id)
        agent.session = await host.open(agent.user.make_frontend, agent.session.id)

    async def told():
        await agent.prompt("go on", say("done"))
        return re.findall(r"- (\w+)\.txt", last(model))

    for name in ("gone", "later", "moved", "early"):
        (project / f"{name}.txt").write_text("one\n")
        await agent.use("read_file", path=f"{name}.txt")
    await agent.use("move_file", path="moved.txt", new_path="new.txt")
    await asyncio.sleep(0.02)  # file times are coarse
    (project / "gone.txt").unlink()
    (project / "early.txt").write_text("two\n")
    await agent.command("/help")
    await reopen()
    assert await told() == ["gone", "early"]
    (project / "later.txt").write_text("two\n")
    assert await told() == ["later"]
    await reopen()
    assert await told() == []


async def test_edited_settings_hold_from_the_next_step_and_wrong_ones_change_nothing(agent, model, configure):
    def forbid(request):
        configure('permissions.deny = ["echo"]')
        return call("search", pattern="y")

    await agent.prompt("go", call("run_command", command="echo hi"), forbid, say("done"))
    assert model.results()[0].startswith("hi")
    assert "Refused" in await agent.run("echo hi")

    configure("permissions.deny = [")
    assert "Refused" in await agent.run("echo hi")
    await agent.run("true")
    assert agent.user.notices().count("The settings stay as they were") == 1

    configure()
    assert (await agent.run("echo hi")).startswith("hi")
    model.assert_only_grew()


async def test_edited_roles_reach_the_model_as_notes_and_bound_its_tools(start, model, home):
    (home / "roles").mkdir()
    (role := home / "roles" / "poet.md").write_text("Speak in verse.")
    agent = await start(role="poet")
    await agent.prompt("go", say("done"))

    role.write_text("---\ntools: files\n---\nSpeak in prose.")
    assert "There is no tool" in await agent.run("true")
    role.write_text("Speak in prose.")
    (home / "roles" / "critic.md").write_text("---\ndescription: Finds fault\n---\nFind fault.")
    assert await agent.run("true") == "[exit code 0]"

    assert model.bodies[-1].count(b"Speak in prose.") == 1
    assert b"critic: Finds fault" in model.bodies[-1]
    model.assert_only_grew()


async def test_a_changed_role_is_told_again_after_a_summary(start, model, home):
    (home / "roles").mkdir()
    (role := home / "roles" / "poet.md").write_text("Speak in verse.")
    agent = await start(role="poet")
    await agent.prompt("go", say("done " * 500))
    role.write_text("Speak in prose.")
    await agent.prompt("go", say("done " * 500))

    await agent.prompt("/compact", say("A summary."))
    await agent.prompt("go", say("done"))

    assert b"done done" not in model.bodies[-1]
    assert model.bodies[-1].count(b"Speak in prose.") == 1


@pytest.mark.thorough
async def test_project_settings_wait_while_a_sandboxed_command_could_have_written_them(start, project, home):
    (home / "projects.json").write_text(f'{{"{os.path.realpath(project)}": {{"trusted": true}}}}')
    agent = await start(mode="auto")
    if not (await agent.session.workspace.sandboxing()).name:
        pytest.skip("needs a sandbox")
    await agent.use("run_command", command="touch began; sleep 600", background=True)
    while not (project / "began").exists():
        await asyncio.sleep(0.01)
    (project / ".talaria").mkdir()
    (project / ".talaria" / "config.toml").write_text('permissions.allow = ["curl"]')

    await agent.prompt("go", say("done"))

    assert agent.session.settings.permissions.allow == ()
    assert not agent.user.saw(events.OptionsChanged)


async def seen(folder, act, wanted, **options):
    """Repeats `act`, since nothing says when a watch has begun."""
    changes, failures = {}, []
    watcher = FileWatcher([folder], changes.update, failures.append, **options)
    try:
        while not wanted(changes, failures):
            act()
            await asyncio.sleep(0.05)
    finally:
        await watcher.close()
    return changes, failures


@pytest.mark.thorough
async def test_the_watcher_follows_new_folders_and_skips_dependencies(project):
    (project / "node_modules").mkdir()
    names = iter(range(10_000))

    def act():
        (project / "node_modules" / "x.js").write_text("x")
        (folder := project / f"new{next(names)}" / "deep").mkdir(parents=True)
        (folder / "a.py").write_text("x")

    changes, failures = await seen(
        project, act, lambda c, _: any(p.name == "a.py" for p in c), max_folders=999
    )

    assert project / "node_modules" / "x.js" not in changes
    assert failures == []


@pytest.mark.thorough
async def test_a_change_made_while_a_new_folder_gets_its_watch_is_not_lost(project, monkeypatch):
    listing = FileWatcher._find_folders

    def meanwhile(watcher):
        if (project / "new").exists() and not (project / "a.py").exists():
            (project / "a.py").touch()
        return listing(watcher)

    monkeypatch.setattr(FileWatcher, "_find_folders", meanwhile)
    changes = {}
    watcher = FileWatcher([project], changes.update, print, max_folders=9)
    try:
        async with asyncio.timeout(PATIENCE_S):
            while not changes:
                (project / "first").touch()
                await asyncio.sleep(0.05)
            (project / "new").mkdir()
            while project / "a.py" not in changes:
                await asyncio.sleep(0.05)
    finally:
        await watcher.close()


async def test_a_huge_tree_is_watched_in_part_and_that_is_said(project):
    for number in range(30):
        (project / str(number)).mkdir()

    _, failures = await seen(project, (project / "a.py").touch, lambda changes, _: changes, max_folders=10)

    assert failures == ["only the first 10 folders are watched"]


async def test_an_exhausted_watch_limit_is_told_once(project, monkeypatch):
    def exhausted(*_):
        raise OSError("OS file watch limit reached.")

    monkeypatch.setattr("watchfiles.main.RustNotify", exhausted)

    _, failures = await seen(project, lambda: None, lambda _, failures: failures)

    assert failures == ["the system would not watch them (OS file watch limit reached.)"]
