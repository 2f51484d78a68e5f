"""Undo and redo of what a turn did to a git repository."""

import asyncio
import subprocess
import sys

import pytest

from tests.rig.machine import eventually, picture
from tests.rig.model_server import call, say
from tests.rig.repositories import git_view, make_repository, shell

pytestmark = pytest.mark.thorough

COMMIT = "echo more >> a.txt && echo new > new.txt && git add a.txt new.txt && git commit -qm work"
CONFLICT = "echo clash > a.txt && git commit -qam clash"
PAUSE = "touch $TOP/../paused; until test -e $TOP/../go; do sleep .01; done"


@pytest.fixture
def repository(project):
    return make_repository(project)


def files_in(folder):
    return {name: found for name, found in picture(folder).items() if not name.startswith(".git")}


def view(folder):
    return git_view(folder), files_in(folder)


@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        ("", "git checkout -q other"),
        ("", "git checkout -q $(git rev-parse other)"),
        ("echo mine >> b.txt; git add b.txt; echo too >> b.txt", f"git switch -qc topic && {COMMIT}"),
        ("echo mine >> a.txt", "git commit -qa --amend -m amended && git tag -am one v1"),
        ("", f"{COMMIT} && git checkout -q other && git rebase -X theirs main"),
        (CONFLICT, "git merge other"),
        (CONFLICT, "git rebase other"),
        (f"{CONFLICT}; git merge other", "echo solved > a.txt && git commit -qam merged"),
        (f"{COMMIT}; echo mine >> b.txt; touch c; git add -N c", "git reset -q --hard HEAD~"),
        ("echo mine >> a.txt; touch untracked", "git stash -qu"),
        ("for n in 1 2 3; do echo $n > b.txt; git stash -qm $n; done", "git stash drop stash@{1}"),
        ("git branch -qu main other; git pack-refs --all", "git branch -D other; git branch -m main main/x"),
        ("rm -rf .git; git init -q; git config user.name U; git config user.email u@x", COMMIT),
    ],
)
async def test_git_is_as_it_was_after_undo_and_as_the_turn_left_it_after_redo(
    agent, repository, prepare, command
):
    shell(repository, f"{prepare or 'true'} || true")
    before = view(repository)
    await agent.run(command)
    after = view(repository)
    assert after != before

    answer = await agent.command("/undo")
    assert view(repository) == before, answer
    assert "Left alone" not in answer
    answer = await agent.command("/redo")
    assert view(repository) == after, answer
    shell(repository, "git fsck --no-dangling")


async def test_what_the_user_has_staged_and_edited_since_is_kept(agent, repository):
    await agent.run(f"git switch -qc topic && {COMMIT}")
    shell(repository, "echo mine >> b.txt; git add b.txt; git branch theirs main")

    await agent.command("/undo")

    assert shell(repository, "git status -sb; git branch") == "## main\nM  b.txt\n* main\n  other\n  theirs\n"


@pytest.mark.parametrize(
    ("command", "since", "reason"),
    [
        (COMMIT, "git commit -q --allow-empty -m mine", "`main` has moved since"),
        ("git checkout -q other", "git commit -q --allow-empty -m mine", "`other` has moved since"),
        ("git checkout -q other", "echo mine > a.txt", "`a.txt` cannot go back"),
        (COMMIT, "git push -q origin main", "have been pushed"),
        (f"git switch -qc topic && {COMMIT} && git push -q origin topic", "true", "have been pushed"),
    ],
)
async def test_nothing_is_mixed_where_the_work_is_built_on_or_pushed(
    agent, repository, command, since, reason
):
    shell(repository, "git clone -q --bare . ../origin; git remote add origin ../origin; git fetch -q origin")
    await agent.run(command)
    shell(repository, since)
    before = view(repository)

    answer = await agent.command("/undo")

    assert view(repository) == before
    assert "No file, branch or commit was touched" in answer
    assert reason in answer


async def test_pulled_commits_are_not_taken_for_pushed_ones(agent, repository):
    shell(repository, "git clone -q --bare . ../origin; git remote add origin ../origin")
    before = view(repository)
    await agent.run("git pull -q --ff-only origin other")
    assert view(repository) != before

    await agent.command("/undo")

    assert view(repository) == before


@pytest.mark.parametrize("commits", [True, False])
async def test_undo_waits_until_the_user_is_back_on_the_turns_branch(agent, repository, commits):
    files = files_in(repository)
    if commits:
        await agent.run("git rm -q b.txt && git commit -qm gone")
    else:
        await agent.use("delete_file", path="b.txt")
        shell(repository, "git commit -qam gone")
    shell(repository, "git switch -q --orphan unrelated; git commit -q --allow-empty -m root")
    elsewhere = view(repository)

    assert "it was on `main`, and is now on `unrelated`. Switch back" in await agent.command("/undo")
    assert view(repository) == elsewhere

    shell(repository, "git switch -q main")
    await agent.command("/undo")
    assert files_in(repository) == files


async def test_edits_that_the_user_carried_to_a_new_branch_are_undone_there(agent, repository):
    await agent.run("echo more >> a.txt")
    shell(repository, "git switch -qc mine")

    await agent.command("/undo")

    assert shell(repository, "git status -sb") == "## mine\n"


@pytest.mark.parametrize("command", ["git stash -q && git checkout -q other", "git commit -qam all"])
async def test_files_outside_a_workspace_that_is_a_subfolder_go_back_too(agent, repository, command):
    shell(repository, "echo mine >> b.txt")
    await agent.session.configure(cwd=str(repository / "sub"))
    before = view(repository)
    await agent.run(command)
    after = view(repository)

    await agent.command("/undo")
    assert view(repository) == before
    await agent.command("/redo")
    assert view(repository) == after


async def test_a_nested_repository_and_its_tracked_files_in_an_ignored_folder_go_back(agent, project):
    nested = make_repository(project / "nested")
    shell(nested, "echo sub/ > .gitignore; git add .gitignore; git commit -qm ignore")
    before = view(nested)
    await agent.run("git -C nested checkout -q other")

    await agent.command("/undo")

    assert view(nested) == before


@pytest.mark.parametrize("is_used_since", [False, True])
async def test_a_clone_is_removed_unless_the_user_has_committed_to_it(
    agent, project, tmp_path, is_used_since
):
    await agent.run(f"git clone -q {make_repository(tmp_path / 'origin')} clone")
    if is_used_since:
        await asyncio.sleep(0.05)  # file times lag the clock
        shell(project / "clone", "git -c user.name=U -c user.email=u@x commit -q --allow-empty -m mine")
    after = view(project / "clone")

    await agent.command("/undo")
    assert (project / "clone").exists() == is_used_since
    await agent.command("/redo")

    assert view(project / "clone") == after
    shell(project / "clone", "git fsck")


async def test_a_subagents_branch_switch_is_undone_with_its_parents_turn(agent, repository):
    before = view(repository)
    switch = call("run_command", command="git checkout -q other")
    await agent.prompt("go", call("delegate", tasks=[{"goal": "Switch"}]), switch, say("ok"), say("ok"))
    assert view(repository) != before

    await agent.command("/undo")

    assert view(repository) == before


async def test_a_linked_worktree_is_undone_without_its_siblings(agent, project, tmp_path):
    main = make_repository(tmp_path / "main")
    shell(main, f"git worktree add -q -b linked {project}")
    before = files_in(project)
    await agent.run(f"git switch -qc topic && {COMMIT} && git -C {main} commit -q --allow-empty -m sibling")

    shell(main, "git switch -q linked")
    assert "another worktree has `linked` checked out" in await agent.command("/undo")
    shell(main, "git switch -q main")
    await agent.command("/undo")

    assert (shell(project, "git status -sb"), files_in(project)) == ("## linked\n", before)
    assert shell(main, "git log -1 --format=%s") == "sibling\n"


async def test_a_commit_that_the_user_makes_during_a_command_stays(agent, model, repository):
    model.play(call("run_command", command="touch ran; until test -e ../go; do sleep .01; done"), say("ok"))
    agent.user.choices = ["reject"]
    running = asyncio.ensure_future(agent.prompt("go"))
    await asyncio.to_thread(eventually, (repository / "ran").exists)
    shell(repository, "git commit -q --allow-empty -m mine; touch ../go")
    await running

    await agent.command("/undo")

    assert shell(repository, "git log -1 --format=%s") == "mine\n"


async def run_while(agent, repository, command, user_script):
    """The user runs `user_script` where the command has `PAUSE`."""
    running = asyncio.ensure_future(agent.run(f"TOP={repository}; {command}"))
    await asyncio.to_thread(eventually, (repository / "../paused").exists)
    shell(repository, f"{user_script}; touch ../go")
    await running


@pytest.mark.parametrize("command", [PAUSE, f"git --no-pager -C . status -s; {PAUSE}"])
async def test_what_the_user_commits_outside_the_workspace_during_a_command_stays(agent, repository, command):
    await agent.session.configure(cwd=str(repository / "sub"))
    await run_while(agent, repository, command, "echo mine >> b.txt; git commit -qam mine")
    before = view(repository)

    agent.user.choices = ["reject"]
    await agent.command("/undo")

    assert view(repository) == before


@pytest.mark.parametrize("is_ignored", [False, True])
async def test_a_save_that_the_command_only_commits_stays(agent, repository, is_ignored):
    if not is_ignored:
        await agent.session.configure(cwd=str(repository / "sub"))
    elif sys.platform != "linux":
        pytest.skip("only Linux reports a command's writes")
    shell(repository, "mkdir data; echo old > data/x; git add data; git commit -qm data")
    shell(repository, "echo data/ > .git/info/exclude")
    await run_while(agent, repository, f"{PAUSE}; git commit -qam work", "echo mine >> data/x")

    await agent.command("/undo")

    assert (repository / "data/x").read_text() == "old\nmine\n"
    assert shell(repository, "git log -1 --format=%s") == "data\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a command's writes")
@pytest.mark.parametrize("user_commits", [False, True])
async def test_a_new_repository_stays_if_the_user_commits_to_it_later_in_the_turn(
    agent, project, user_commits
):
    commands = ["git init -q", "git config user.name U; git config user.email u@x", f"TOP=$PWD; {PAUSE}"]
    steps = [call("run_command", command=command) for command in commands]
    running = asyncio.ensure_future(agent.prompt("go", *steps, say("ok"), say("ok")))
    await asyncio.to_thread(eventually, (project / "../paused").exists)
    if user_commits:
        shell(project, "git commit -q --allow-empty -m mine")
    (project / "../go").touch()
    await running

    await agent.command("/undo")

    assert (project / ".git").exists() == user_commits


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a command's writes")
@pytest.mark.parametrize("user_commits", [False, True])
async def test_a_new_repository_stays_if_the_user_commits_during_the_command_that_makes_it(
    agent, project, user_commits
):
    commit = "git -c user.name=U -c user.email=u@x commit -q --allow-empty -m"
    user_script = f"{commit} mine" if user_commits else "git status"
    await run_while(agent, project, f"git init -q; {commit} first; {PAUSE}", user_script)

    await agent.command("/undo")

    assert (project / ".git").exists() == user_commits


async def test_a_background_commands_commit_is_undone(agent, repository):
    before = view(repository)
    await agent.use("run_command", command=f"sleep .5; {COMMIT}; touch ../done", background=True)
    await asyncio.to_thread(eventually, (repository / "../done").exists)

    await agent.command("/undo")

    assert view(repository) == before


async def test_undo_runs_none_of_the_repositorys_programs(agent, repository, tmp_path):
    await agent.session.configure(cwd=str(repository / "sub"))
    await agent.run("echo x >> ../b.txt; git stash -q; git checkout -q other")
    shell(repository, "touch mine; git add mine")
    program = tmp_path / "program"
    program.write_text(f'#!/bin/sh\necho "$0 $*" >> {tmp_path}/ran\n')
    program.chmod(0o755)
    for hook in ("reference-transaction", "post-index-change", "post-checkout"):
        (repository / ".git/hooks" / hook).symlink_to(program)
    (repository / ".git/info/attributes").write_text("* filter=a=b diff=d\n")
    for key in (
        "core.fsmonitor",
        "filter.a=b.clean",
        "filter.a=b.smudge",
        "diff.d.textconv",
        "hook.h.command",
    ):
        subprocess.run(["git", "config", key, program], cwd=repository, check=True)
    shell(repository, "git config hook.h.event reference-transaction")

    assert "Switched from `other` to `main`" in await agent.command("/undo")
    await agent.command("/redo")
    await agent.run("echo git")

    assert not (tmp_path / "ran").exists()


async def test_undo_is_refused_while_git_holds_its_lock(agent, repository):
    await agent.run("git checkout -q other")
    (repository / ".git/index.lock").touch()

    assert "Nothing was taken back" in await agent.command("/undo")
    assert shell(repository, "git status -sb") == "## other\n"


@pytest.mark.parametrize(
    ("since", "reason"),
    [
        ("git merge other || true", "a merge, rebase or the like is under way"),
        ("echo mine >> a.txt; git add a.txt", "`a.txt` has been staged since"),
    ],
)
async def test_undo_waits_for_what_the_user_has_begun_on_top_of_the_turn(agent, repository, since, reason):
    await agent.run(CONFLICT)
    shell(repository, since)
    before = view(repository)

    answer = await agent.command("/undo")

    assert view(repository) == before
    assert answer.startswith("Nothing was taken back")
    assert reason in answer


async def test_undo_does_not_switch_to_a_branch_that_another_worktree_has_checked_out(agent, repository):
    await agent.run("git checkout -q other")
    shell(repository, "git worktree add -q ../second main")
    before = view(repository)

    assert "another worktree has `main` checked out" in await agent.command("/undo")
    assert view(repository) == before


@pytest.mark.parametrize(
    ("since", "reason"),
    [("git branch -f topic other", "it has moved since"), ("git switch -q topic", "it is checked out")],
)
async def test_a_new_branch_stays_once_the_user_has_used_it(agent, repository, since, reason):
    await agent.run("git branch topic")
    shell(repository, since)
    before = view(repository)

    assert reason in await agent.command("/undo")
    assert view(repository) == before


async def test_a_stash_stays_if_its_file_cannot_come_back(agent, repository):
    shell(repository, "echo stashed > a.txt")
    await agent.run("git stash -q")
    shell(repository, "echo mine > a.txt")

    assert "may hold the only copy" in await agent.command("/undo")
    assert shell(repository, "cat a.txt; git show stash:a.txt") == "mine\nstashed\n"


async def test_redo_waits_while_git_holds_its_lock(agent, repository):
    await agent.run(COMMIT)
    committed = view(repository)
    await agent.command("/undo")
    undone = view(repository)
    lock = repository / ".git" / "index.lock"
    lock.touch()

    assert (await agent.command("/redo")).startswith("Nothing was brought back")
    lock.unlink()
    assert view(repository) == undone

    await agent.command("/redo")
    assert view(repository) == committed


async def test_files_do_not_go_back_where_git_fails(agent, repository):
    await agent.run(COMMIT)
    committed = view(repository)
    (repository / ".git" / "refs" / "heads" / "main.lock").touch()

    answer = await agent.command("/undo")

    assert view(repository) == committed, answer
    assert "main.lock" in answer
