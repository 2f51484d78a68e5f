import io
import json

import pytest

from agent.transcript.frontend import ApprovalDecision
from sessions.stores.proposals import ProposalStore
from talaria.cli.skills.review import review
from tests.rig.machine import picture

thorough = pytest.mark.thorough
NOBODY = ApprovalDecision("unavailable", "nobody", "there is no terminal")
NEW = {"name": "Release notes", "description": "When: releasing", "body": "List the changes."}


async def statuses(host):
    proposals = ProposalStore(host.ledger.database)
    return [s for s in ("pending", "approved", "rejected") for _ in await proposals.with_status("skill", s)]


async def test_a_change_asks_even_in_full_mode_and_keeps_a_version(use, start, host, home, put, skills):
    path = put(home / "skills", "deploy", "Old steps", "license: MIT\n") / "SKILL.md"
    path.write_bytes(before := path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    agent = await start("full")
    agent.user.choices = ["reject"]
    assert "rejected" in await use(agent, "propose_skill", name="deploy", body="New steps")
    assert path.read_bytes() == before
    assert "version 1" in await use(agent, "propose_skill", name="deploy", body="New steps")
    diff = agent.user.approvals[1].card.diffs[0]
    assert diff.new == diff.old.replace("Old", "New") != diff.old
    assert path.read_bytes() == before.replace(b"Old", b"New")
    assert await statuses(host) == ["approved", "rejected"]
    assert skills("restore", "deploy", "--yes").exit_code == 0
    assert path.read_bytes() == before
    assert [row["before"] for row in json.loads(skills("versions", "deploy", "--json").stdout)] == [
        "proposal",
        "restore",
    ]


@thorough
async def test_a_new_skill_in_the_project_is_usable_and_undone(use, agent, project):
    await use(agent, "propose_skill", **NEW, files=[{"path": "scripts/go.sh", "content": "#!/bin/sh\n"}])
    assert (project / ".talaria/skills/release-notes/scripts/go.sh").stat().st_mode & 0o100
    assert "When: releasing" in await agent.command("/skills")
    await agent.command("/undo")
    assert picture(project) == {}


@thorough
async def test_an_edit_made_while_the_user_is_asked_is_not_lost(use, start, home, put):
    path = put(home / "skills", "deploy") / "SKILL.md"
    agent = await start()

    async def edit_and_allow():
        path.write_text("Mine")
        return "once"

    agent.user.choices = [edit_and_allow]
    assert "has changed since" in await use(agent, "propose_skill", name="deploy", body="Theirs")
    assert path.read_text() == "Mine"


@thorough
async def test_file_tools_cannot_rewrite_the_users_skills(start, home, put):
    path = put(home / "skills", "deploy") / "SKILL.md"
    agent = await start("full")
    assert "propose_skill" in await agent.use("edit_file", path=str(path), old_text="well", new_text="ill")
    assert "propose_skill" in await agent.use("delete_file", path=str(path))
    assert "well" in path.read_text()


@thorough
async def test_a_proposal_stays_within_its_skill(use, agent, project, tmp_path):
    for path in ("../x", "/x", ".git/config", "skill.md", ".env", ".talaria-pin.json"):
        assert "Error" in await use(agent, "propose_skill", **NEW, files=[{"path": path, "content": "x"}])
    assert "both" in await use(agent, "propose_skill", name="half", body="x")
    (tmp_path / "elsewhere").mkdir()
    (project / ".talaria").symlink_to(tmp_path / "elsewhere")
    assert "links out" in await use(agent, "propose_skill", **NEW)
    assert not agent.user.approvals


@thorough
async def test_a_proposal_that_nobody_saw_waits_for_review(use, agent, host, home, cli, monkeypatch, capsys):
    agent.user.choices = [NOBODY] * 3
    for body in ("First", "Second", "Third"):
        assert "skills review" in await use(agent, "propose_skill", **{**NEW, "body": body}, scope="user")
    assert not (home / "skills").exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\ny\n"))
    assert await review(host, [], [], as_json=False) == 1
    shown = capsys.readouterr()
    assert ("+First" in shown.out, "has changed since" in shown.err) == (True, True)
    assert "Second" in await use(agent, "skill", name="release-notes")
    await review(host, [], [], as_json=True)
    (left,) = json.loads(capsys.readouterr().out)
    assert cli("skills", "review", "--reject", left["id"]).returncode == 0
    assert await statuses(host) == ["approved", "rejected", "rejected"]


@thorough
async def test_a_command_of_the_agents_cannot_decide_or_change_a_skill(
    use, agent, host, home, put, env, cli, skills, tmp_path
):
    agent.user.choices = [NOBODY]
    proposal = (await use(agent, "propose_skill", **NEW, scope="user")).split()[-1].rstrip(".")
    hub = put(tmp_path / "hub", "other")
    put(home / "skills", "deploy")
    before, env["TALARIA_COMMAND"] = picture(home / "skills"), "1"

    assert "Only the user" in cli("skills", "review", "--approve", proposal).stderr
    for words in (["install", hub], ["update"], ["remove", "deploy"], ["restore", "deploy"]):
        assert "Only the user" in skills(*words, "--yes").stderr
    assert (picture(home / "skills"), await statuses(host)) == (before, ["pending"])

    del env["TALARIA_COMMAND"]
    (row,) = json.loads(cli("skills", "review", "--approve", proposal, "--json").stdout)
    assert row["status"] == "approved"


@thorough
async def test_a_proposal_holds_nothing_that_its_diff_would_hide(use, agent, home, put):
    assert "U+E0072" in await use(agent, "propose_skill", **{**NEW, "body": "Be good.\U000e0072"})
    assert not agent.user.approvals
    put(home / "skills", "deploy", "Soft\u00adware")
    assert "saved" in await use(
        agent, "propose_skill", name="deploy", body="Soft\u00adware\n\tDone \u2714\ufe0f"
    )


@thorough
async def test_file_tools_cannot_move_the_folder_around_the_users_skills(agent, user_home, put):
    folder = put(user_home / ".agents" / "skills", "deploy")
    told = await agent.use("move_file", path=str(user_home / ".agents"), new_path=str(user_home / "x"))
    assert ("propose_skill" in told, folder.exists()) == (True, True)
