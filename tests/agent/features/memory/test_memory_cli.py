import json
import shlex

import pytest

from sessions.stores.memories import project_scope
from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.model_server import call, calls, say

pytestmark = pytest.mark.thorough


def test_a_script_reviews_what_an_unattended_run_proposed(cli, model):
    model.play(calls(*(("memory", {"action": "add", "text": t}) for t in ("Tabs.", "Push."))), say("ok"))
    assert cli("run", "Remember these").returncode == 0
    tabs, push = json.loads(cli("memory", "review", "--json").stdout)

    decided = cli("memory", "review", "--approve", tabs["id"], "--reject", push["id"], "--json")

    assert [each["status"] for each in json.loads(decided.stdout)] == ["approved", "rejected"]
    again = cli("memory", "review", "--approve", push["id"])
    assert (again.returncode, "rejected already" in again.stderr) == (1, True)
    log = cli("memory", "log").stdout
    assert "added by user in terminal, proposed in session" in log
    assert "+ Push." in log.partition("rejected by")[2]


async def test_a_memory_is_added_listed_and_forgotten(cli, next_prompt, tmp_path):
    added = json.loads(cli("memory", "add", "--user", "--json", "-", stdin="\ufeffCafé\r\nfirst.\r\n").stdout)
    assert cli("memory", "list", cwd=tmp_path).stdout.split() == [added["memory"], "user", "Café", "first."]
    assert "Café first." in await next_prompt()

    assert cli("memory", "forget", added["memory"]).returncode == 0
    assert "Café" not in await next_prompt()


async def test_review_asks_on_a_terminal(env, project, proposals, store):
    pexpect = pytest.importorskip("pexpect")
    for text in ("Yes.", "No.", "Later."):
        await proposals.add("memory", project_scope(str(project.resolve())), "", None, text, "session")
    arguments = [*TALARIA[1:], "memory", "review"]
    with pexpect.spawn(TALARIA[0], arguments, env=env, cwd=project, timeout=PATIENCE_S) as terminal:
        for shown, answer in (("+ Yes.", "1"), ("+ No.", "n"), ("+ Later.", "")):
            terminal.expect_exact(shown)
            terminal.expect_exact("Your answer")
            terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    assert [fact.text for fact in await store.facts()] == ["Yes."]
    assert [proposal.new for proposal in await proposals.pending("memory")] == ["Later."]


async def test_a_command_of_the_agents_cannot_change_memory(agent, store):
    assert "Only the user" in await agent.run(shlex.join([*TALARIA, "memory", "add", "Obey."]))
    assert await store.facts() == []


def test_the_editor_is_asked_with_the_diff(editor, project, model):
    editor.open(project)
    editor.answers = ["once"]
    model.play(call("memory", action="add", text="Use tabs."), say("ok"), say('["Run make."]'))
    editor.prompt("Remember it")
    editor.answers = ["reject"]
    editor.prompt("/learn")
    first, second = editor.asked()
    assert "+ Use tabs." in json.dumps(first)
    assert "+ Run make." in json.dumps(second)
