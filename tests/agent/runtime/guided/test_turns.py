"""A guided turn is shown, approved and stored like any other."""

import json

import pytest

from agent.models.interface import Delta
from agent.runtime.guided.step_format import StepReader
from agent.transcript import events
from sessions.ledger.entries import Reply
from tests.agent.runtime.guided.replies import answer, names_in, step
from tests.rig.host import Driver, User
from tests.rig.wire_formats import Says

DONE = answer("Done.")
READ = step("read_file", path="app.py")
FIX = step("edit_file", path="app.py", old_text="return whole / 3", new_text="return whole / 2")
CHECK = step("run_command", command="grep -c '/ 2' app.py")


def thoughts(user):
    return "".join(event.text for event in user.saw(events.ModelThought))


async def test_a_plain_question_gets_a_plain_answer(small, model):
    agent = await small()

    ending = await agent.prompt("What is 2 + 2?", answer('It is "4".\nNaturally.', "Easy sum."))

    assert (ending.answer, agent.user.text()) == ('It is "4".\nNaturally.',) * 2
    assert thoughts(agent.user) == "Easy sum."
    assert (len(model.requests), agent.user.saw(events.CallShown)) == (1, [])


async def test_calls_pass_the_gate_and_the_ledger(small, project):
    agent = await small(mode="ask")

    ending = await agent.prompt("Fix half.", READ, FIX, CHECK, DONE)

    assert (ending.answer, agent.user.text()) == ("Done.", "Done.")
    assert "whole / 2" in (project / "app.py").read_text()
    assert agent.user.approvals[0].card.title == "Edit app.py"
    stored = [call.name for reply in agent.entries(Reply) for call in reply.calls]
    assert stored == ["read_file", "edit_file", "run_command"]


async def test_a_rejected_edit_is_not_made(small, project):
    agent = await small(mode="ask")
    agent.user.choices = ["reject"]

    await agent.prompt("Fix half.", READ, FIX, DONE)

    assert "whole / 3" in (project / "app.py").read_text()


async def test_the_prompt_is_short_and_keeps_the_projects_instructions(small, model, project):
    (project / "AGENTS.md").write_text("Indent with tabs.")

    await (await small()).prompt("go", DONE)

    system = model.requests[0]["messages"][0]["content"]
    assert "Indent with tabs." in system
    assert "find_tools" not in system
    assert len(system) < 1_500


async def test_results_come_back_as_text_with_a_reminder_of_the_task(small, model):
    await (await small()).prompt("Fix half.", READ, FIX, CHECK, DONE)

    *_, made, result = model.requests[1]["messages"]
    assert (made["content"], result["role"]) == (READ.text, "user")
    assert result["content"].startswith("Result of read_file:\ndef half(n):\n    whole = n\n")
    reminders = [request["messages"][-1]["content"].partition("<note>")[2] for request in model.requests[1:]]
    assert all("Fix half." in reminder for reminder in reminders)
    assert "edited no file" in reminders[0]
    assert "app.py is saved. You have run nothing since." in reminders[1]
    assert "app.py is saved. Your last command succeeded." in reminders[2]


async def test_a_refused_command_is_not_called_a_failure(small, model):
    await (await small(mode="plan")).prompt("go", step("run_command", command="touch made"), DONE)

    assert "Your last command was not allowed." in model.requests[1]["messages"][-1]["content"]


async def test_a_call_that_just_failed_is_not_run_again(small, model, project):
    failing = step("run_command", command="echo x >> tries; exit 1")
    agent = await small()

    ending = await agent.prompt("go", failing, failing, READ, DONE)

    assert (project / "tries").read_text() == "x\n"
    assert ["run_command" in names_in(request) for request in model.requests] == [True, True, False, True]
    assert ending.usage.output_tokens == 4 * 20


async def test_a_failed_command_may_be_run_again_after_an_edit(small, model):
    agent = await small()

    await agent.prompt("go", CHECK, READ, FIX, CHECK, DONE)

    statuses = [event.result.status for event in agent.user.saw(events.CallEnded)]
    assert statuses == ["failed", "done", "done", "done"]


async def test_a_server_that_lets_a_repeat_through_cannot_loop_for_ever(small, model):
    model.otherwise = step("run_command", command="exit 1")

    ending = await (await small()).prompt("go")

    assert "keeps making the same call of run_command" in str(ending.error)


@pytest.mark.parametrize(
    "text",
    ["Done.", f"```json\n{DONE.text}\n```", f"<think>Hm.</think>\n{DONE.text}", f"\n {DONE.text} \n"],
)
async def test_a_server_that_ignores_the_schema_still_gives_a_clean_answer(small, text):
    agent = await small()

    ending = await agent.prompt("go", Says(text))

    assert (ending.answer, agent.user.text()) == ("Done.", "Done.")


async def test_a_step_that_is_not_valid_json_is_asked_for_again(small):
    agent = await small()

    ending = await agent.prompt("go", Says('{"thought": "Hm", "name": "read_file", oops}'), DONE)

    assert (ending.answer, agent.user.text()) == ("Done.", "Done.")


async def test_a_step_cut_at_the_token_limit_runs_nothing(small, project):
    cut = step("write_file", path="new.txt", content="a long text").text[:-6]

    ending = await (await small()).prompt("go", Says(cut, reason="length"))

    assert (ending.reason, (project / "new.txt").exists()) == ("max_tokens", False)


async def test_a_reloaded_session_shows_the_same_and_goes_on_with_plain_calls(small, host, model, configure):
    agent = await small()
    failing = step("run_command", "Try it.", command="exit 1")
    await agent.prompt("go", READ, failing, failing, DONE)
    await host.close(agent.session.id)
    configure('tool_calling = "plain"')
    user = User()
    again = Driver(await host.open(user.make_frontend, agent.session.id), user, model)

    await again.session.replay()

    assert (user.text(), thoughts(user)) == (agent.user.text(), thoughts(agent.user))
    assert (await again.prompt("on", Says("Sure."))).answer == "Sure."
    assert model.requests[-1]["messages"][2]["tool_calls"][0]["function"]["name"] == "read_file"


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_step_reads_the_same_when_it_comes_letter_by_letter(ensure_ascii):
    text = 'Use "a\\b" 😀 é\n```json\n{"x": 1}\n```'
    fields = {"thought": text, "name": "final_answer", "arguments": {"text": text}}
    reader = StepReader()

    deltas = [reader.feed(Delta(letter)) for letter in json.dumps(fields, ensure_ascii=ensure_ascii)]
    rest, read = reader.finish(is_cut=False)

    assert "".join(delta.text for delta in deltas) == text
    assert "".join(delta.thought for delta in deltas) == text
    assert (rest, read.answer) == (Delta(), text)
