"""Undo keeps the user's commits and saves where they are hard to tell from a command's work."""

import asyncio
import sys

import pytest

from tests.rig.machine import eventually, picture
from tests.rig.model_server import call, say
from tests.rig.repositories import make_repository, shell

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a command's writes"),
]

COMMIT = "git -c user.name=U -c user.email=u@x commit -q --allow-empty -m"


@pytest.fixture
def is_watched(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr("tools.sandbox.watch.watch.why_watch_fails", lambda: "there is no watch")


async def run_while(agent, project, commands, user_script):
    """The user runs `user_script` where one of the commands has `PAUSE`."""
    pause = f"touch {project}/../paused; until test -e {project}/../go; do sleep .01; done"
    calls = [call("run_command", command=command.replace("PAUSE", pause)) for command in commands]
    running = asyncio.ensure_future(agent.prompt("go", *calls, say("ok"), say("ok")))
    await asyncio.to_thread(eventually, (project / "../paused").exists)
    shell(project, f"sleep .02; {user_script}; touch ../go")  # File times lag the clock.
    await running
    agent.user.approvals.clear()


@pytest.mark.parametrize("user_commits", [False, True])
@pytest.mark.parametrize(
    ("is_watched", "commands"),
    [
        (True, ["git init -q", "git config a.b c; PAUSE"]),
        (True, ["git init -q", f"PAUSE; {COMMIT} work"]),
        (False, [f"git init -q; {COMMIT} work; PAUSE"]),
        (False, ["git init -q", f"PAUSE; {COMMIT} work"]),
    ],
    indirect=["is_watched"],
)
async def test_a_new_repository_goes_unless_the_user_commits_during_the_turn(
    is_watched, agent, project, commands, user_commits
):
    await run_while(agent, project, commands, f"{COMMIT} mine" if user_commits else "git status")

    agent.user.choices = ["reject"]
    await agent.command("/undo")

    assert (project / ".git").exists() == user_commits
    if user_commits:
        assert "mine" in shell(project, "git log --format=%s")


@pytest.mark.parametrize(
    ("is_watched", "layout", "command", "asks"),
    [
        (True, "top", f"PAUSE; {COMMIT} work", True),
        (True, "subfolder", "git add .; PAUSE", False),
        (True, "linked", f"{COMMIT} work; PAUSE", True),
        (False, "top", "git add .; PAUSE", True),
        (False, "top", f"PAUSE; {COMMIT} work", True),
        (False, "top", "PAUSE; git commit -qm 'nothing is staged'", True),
    ],
    indirect=["is_watched"],
)
async def test_the_users_commit_during_a_command_that_uses_git_stays(
    is_watched, agent, project, tmp_path, layout, command, asks
):
    if layout == "linked":
        shell(make_repository(tmp_path / "main"), f"git worktree add -q -b linked {project}")
    else:
        make_repository(project)
    if layout == "subfolder":
        await agent.session.configure(cwd=str(project / "sub"))
    await run_while(agent, project, [command], f"{COMMIT} mine")

    agent.user.choices = ["reject"]
    await agent.command("/undo")

    assert "mine" in shell(project, "git log --format=%s")
    assert len(agent.user.approvals) == asks


@pytest.mark.parametrize("is_watched", [False], indirect=True)
async def test_without_a_watch_a_commands_own_commits_are_undone_in_one_step(is_watched, agent, project):
    before = shell(make_repository(project), "git status -sb; git for-each-ref")
    await agent.run(f'git switch -qc topic; {COMMIT} "Don\'t \\"ask\\""; {COMMIT} again --amend; git tag v1')
    agent.user.approvals.clear()

    await agent.command("/undo")

    assert (shell(project, "git status -sb; git for-each-ref"), agent.user.approvals) == (before, [])


@pytest.mark.parametrize(
    ("name", "save", "then", "choice"),
    [
        ("out/old", "echo mine >> out/old", "rm", "reject"),
        ("out/old", "echo mine >> out/old", "rm", "once"),
        ("out/new", "echo mine > draft; mv draft out/new", "rm", "reject"),
        ("out/old", "echo mine >> out/old", "echo 2 >", "reject"),
        ("old", "echo mine >> old", "rm", "reject"),
    ],
)
async def test_a_save_to_a_file_that_the_command_holds_open_and_then_destroys_comes_back(
    agent, project, name, save, then, choice
):
    shell(project, "echo out/ > .gitignore; mkdir out; echo old > out/old; echo old > old")
    await run_while(agent, project, [f"exec 3>> {name}; echo agent >&3; PAUSE; {then} {name}"], save)

    agent.user.choices = [choice]
    await agent.command("/undo")

    assert [approval.card.code for approval in agent.user.approvals] == [name]
    assert (project / name).read_text().endswith("old\n" if choice == "once" else "mine\n")


@pytest.mark.parametrize("is_watched", [False], indirect=True)
async def test_without_a_watch_an_early_save_to_a_file_that_the_command_names_stays(
    is_watched, agent, project
):
    (project / "a").write_text("old\n")
    await run_while(agent, project, ["echo agent >> a; PAUSE"], "echo mine >> a")

    agent.user.choices = ["reject"]
    await agent.command("/undo")

    assert (project / "a").read_text().endswith("mine\n")


async def test_undo_names_a_worktree_that_the_turn_added(agent, project, tmp_path):
    make_repository(project)
    await agent.run("git worktree add -q -b topic ../linked")

    assert f"`git worktree remove {tmp_path / 'linked'}`" in await agent.command("/undo")


@pytest.mark.parametrize("target", ["out2", "visible"])
async def test_dependencies_move_back_with_an_ignored_folder(agent, project, target):
    shell(project, "echo 'out*/' > .gitignore; mkdir -p out/node_modules/a out/only/node_modules")
    shell(project, "echo 1 > out/main.js; echo 2 > out/node_modules/a/index.js")
    before = picture(project)
    await agent.run(f"mv out {target}")
    after = picture(project)

    answer = await agent.command("/undo")
    assert picture(project) == before, answer
    answer = await agent.command("/redo")
    assert picture(project) == after, answer
