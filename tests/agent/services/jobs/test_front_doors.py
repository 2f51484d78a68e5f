"""Jobs from the command line and from an editor."""

import json
import re

import pytest

from agent.base.errors import AgentError
from talaria.cli.approvals.commands import answer
from talaria.cli.jobs.commands import add_job, retry_job
from tests.rig.editor_v2 import EditorV2
from tests.rig.jobs import by_task
from tests.rig.machine import eventually, query
from tests.rig.model_server import call, say


def has_state(home, state):
    return lambda: query(home, "SELECT 1 FROM jobs WHERE state = ? AND owner ISNULL", state)


async def test_the_agent_neither_starts_nor_answers_a_job_with_a_command(office, host, model, env, project):
    model.play(call("run_command", command="touch mark"))
    job = await office.work(await office.add(mode="ask"))
    env["TALARIA_COMMAND"] = "1"
    adding = add_job(host, str(project), "more", {"mode": "full"}, as_json=False)
    for attempt in (adding, retry_job(host, job.id), answer(host, job.id, "once")):
        with pytest.raises(AgentError, match="Only the user"):
            await attempt
    assert (await office.jobs.where(), len(await office.approvals.pending())) == ([job], 1)


@pytest.mark.thorough
def test_a_job_from_the_command_line(cli, model, project):
    job = cli("jobs", "add", "mark \x1b[2Jit", "--deliver", "result.txt").stdout.strip()
    model.play(call("run_command", command="touch mark"), say("Marked."))
    assert "parked" in cli("jobs", "run-due").stderr
    listed = cli("approvals", "list").stdout
    assert "$ touch mark" in listed
    assert "\x1b[2J" not in listed + cli("jobs", "list").stdout
    (approval,) = json.loads(cli("approvals", "list", "--json").stdout)
    assert (approval["job"], (project / "mark").exists()) == (job, False)
    assert [cli("approvals", "allow", approval["id"][:6]).returncode for _ in range(2)] == [0, 1]
    assert cli("jobs", "run-due").returncode == 0
    shown = cli("jobs", "show", job).stdout
    assert ((project / "result.txt").read_text(), shown.endswith("Marked.\n")) == ("Marked.\n", True)
    assert "user in terminal" in cli(*re.search(r"talaria (receipts .*)", shown)[1].split()).stdout
    assert [cli("jobs", *words).returncode for words in (["cancel", job], ["show", "x"], ["add"])] == [
        1,
        1,
        2,
    ]


@pytest.mark.thorough
def test_background_outlives_its_editor_and_another_answers_it(launch, model, project, home):
    editor = launch()
    editor.open(project)
    model.play(call("run_command", command="touch mark"), say("Marked."), say("So I hear."))
    editor.prompt("/background mark it")
    assert "Started the job" in editor.text()
    origin = editor.session
    editor.stop()
    eventually(has_state(home, "parked"))

    editor = launch()
    editor.initialize()
    (listed,) = [s for s in editor.request("session/list")["sessions"] if s["title"] == "mark it"]
    editor.load(listed["sessionId"], project)
    editor.wait_for(lambda: "Marked." in editor.text())
    eventually(has_state(home, "done"))
    (asked,), (card,) = editor.asked(), editor.cards()
    assert (asked["toolCall"]["toolCallId"], card["status"]) == (card["toolCallId"], "completed")
    assert (project / "mark").exists()

    editor.load(origin, project)
    editor.prompt("/background")
    assert "done: mark it" in editor.text()
    editor.prompt("And?")
    assert "Marked." in json.dumps(model.requests[-1])


@pytest.mark.thorough
def test_an_editor_that_asks_nothing_between_turns_asks_with_the_next_prompt(
    cli, launch, model, project, home
):
    cli("jobs", "add", "mark it")
    model.play(call("run_command", command="touch mark"), say("Marked."), say("Yes."))
    cli("jobs", "run-due")
    editor = launch()
    editor.initialize()
    editor.answers = [{"outcome": {"outcome": "cancelled"}}]
    editor.load(query(home, "SELECT session FROM jobs")[0][0], project)
    editor.wait_for(editor.asked)
    assert editor.prompt("Is it marked?") == "end_turn"
    assert (editor.text(), len(editor.asked())) == ("Marked.Yes.", 2)


@pytest.mark.thorough
def test_an_editor_of_version_2_answers_a_job_and_its_subagent(cli, env, model, project, home):
    cli("jobs", "add", "lead")
    lead = [lambda: call("run_command", command="touch a"), lambda: call("delegate", tasks=[{"goal": "aid"}])]
    model.otherwise = by_task({"lead": lead, "aid": [lambda: call("run_command", command="touch b")]})
    cli("jobs", "run-due")
    editor = EditorV2(env, project)
    try:
        editor.initialize()
        editor.replay(query(home, "SELECT session FROM jobs")[0][0], project)
        eventually(has_state(home, "done"))
        assert editor.prompt("/undo") == "end_turn"
    finally:
        editor.stop()
    assert (len(editor.asked()), editor.violations, list(project.iterdir())) == (2, [], [])
