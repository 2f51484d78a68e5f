"""A guided turn goes on when files, the conversation or the request change under it."""

import asyncio
from itertools import pairwise
from pathlib import Path

import pytest

from agent.runtime.guided.passages import line_ranges
from agent.transcript import events
from sessions.ledger.values import Text
from tests.agent.runtime.guided.replies import allows, answer, is_guided, names_in, step
from tests.rig.model_server import Refusal
from tests.rig.wire_formats import Says

DONE = answer("Done.")
READ = step("read_file", path="app.py")
FIX = {"path": "app.py", "old_text": "return whole / 3", "new_text": "return whole / 2"}


def statuses(agent):
    return [event.result.status for event in agent.user.saw(events.CallEnded)]


def reminder_in(request):
    return request["messages"][-1]["content"].rpartition("<note>")[2]


async def test_a_file_that_changes_behind_the_models_back_can_be_read_again(small, model):
    changing = step("run_command", command="echo '# more' >> app.py; exit 1")
    agent = await small()

    await agent.prompt("go", READ, changing, READ, DONE)

    assert allows(model.requests[2], "read_file", path="app.py")
    assert statuses(agent) == ["done", "failed", "done"]
    assert allows(model.requests[3], "edit_file", **FIX)
    assert not allows(model.requests[3], "read_file", path="app.py")


async def test_a_failed_command_may_be_run_again_once_a_file_reads_otherwise(small):
    check = step("run_command", command="grep more app.py")
    changing = step("run_command", command="echo '# more' >> app.py; exit 1")
    agent = await small()

    await agent.prompt("go", READ, check, changing, READ, check, DONE)

    assert statuses(agent) == ["done", "failed", "failed", "done", "done"]


async def test_after_a_compaction_a_file_can_be_read_again_and_then_edited(small, model, project):
    (project / "long.txt").write_text("some words to fill the window\n" * 600)
    overflow = Refusal(400, "the input length exceeds the context length")
    agent = await small()

    await agent.prompt("go", step("read_file", path="long.txt"), READ, overflow, READ, DONE)

    assert allows(model.requests[-2], "read_file", path="app.py")
    assert allows(model.requests[-1], "edit_file", **FIX)


async def test_a_prompt_sent_during_the_turn_adds_to_the_task(small, model):
    agent = await small(mode="ask")

    async def steer():
        agent.session.submit([Text(text="/steer Use tabs.")])
        while not await agent.session.journal.lease.steering_admissions():
            await asyncio.sleep(0)
        return "once"

    agent.user.choices = [steer]

    await agent.prompt("Fix half.", READ, step("edit_file", **FIX), READ, DONE, DONE)

    assert "Fix half.\nUse tabs.\nYour change to app.py is saved." in reminder_in(model.requests[2])
    for request in model.requests:
        assert all(one["role"] != other["role"] for one, other in pairwise(request["messages"]))


async def test_a_file_read_long_ago_can_be_edited_once_it_is_read_again(small, model, project):
    names = [f"part_{number}.txt" for number in range(30)]
    for name in names:
        (project / name).write_text(name)
    agent = await small()

    await agent.prompt("go", Says(calls=[("read_file", {"path": name}) for name in ["app.py", *names]]), DONE)
    await agent.prompt("on", READ, DONE)

    assert allows(model.requests[-1], "edit_file", **FIX)


async def test_a_binary_file_is_not_called_unread_after_a_try(small, model, project):
    (project / "data.bin").write_bytes(bytes(range(256)))

    await (await small()).prompt("go", step("read_file", path="data.bin"), DONE)

    assert "You have not read app.py." in reminder_in(model.requests[1])


async def test_a_file_too_large_to_edit_can_be_read_on_and_searched(small, model, project):
    (project / "big.log").write_text("line\n" * 5_000)
    agent = await small(settings="limits.editable_bytes = 10_000")

    await agent.prompt("go", step("read_file", path="big.log"), DONE)

    assert allows(model.requests[1], "read_file", path="big.log", offset=2_000)
    assert "search" in names_in(model.requests[1])


def test_the_runs_of_a_few_very_long_lines_are_not_listed():
    assert line_ranges("\n".join(f"{number}" + "x" * 1_000 for number in range(30))) == []


async def test_skills_are_listed_only_if_their_tool_is_switched_on(small, model, env):
    skill = Path(env["TALARIA_HOME"], "skills", "release", "SKILL.md")
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: release\ndescription: Cuts a release\n---\nTag it.\n")

    await (await small()).prompt("go", DONE)
    await (await small(settings='tools.on = ["skill"]')).prompt("go", DONE)

    is_listed = ["Cuts a release" in request["messages"][0]["content"] for request in model.requests]
    assert is_listed == [False, True]


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal(500, "failed to load model vocabulary required for format"),
        Refusal(400, "json: cannot unmarshal object into Go struct field ChatRequest.format of type string"),
    ],
)
async def test_ollamas_refusals_of_a_schema_lead_to_plain_calls(small, model, refusal):
    await (await small()).prompt("go", refusal, Says("Done."))

    assert list(map(is_guided, model.requests)) == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        "<think>a</think>b",
        "a\n</think>\nb",
        '<tool_call>{"name": "read_file", "arguments": {}}</tool_call>',
        "<|channel|>analysis<|message|>a<|end|>b<|im_end|>",
        "[THINK]a[/THINK]",
    ],
)
async def test_markup_inside_a_step_is_written_as_it_is(small, project, content):
    await (await small()).prompt("go", step("write_file", path="new.txt", content=content), DONE)

    assert (project / "new.txt").read_text() == content


async def test_words_that_only_look_like_paths_do_no_harm(small):
    ending = await (await small()).prompt(f"See ~nobody9/x, 'a\0/b', app.py/x and {'y' * 5_000}.z", DONE)

    assert ending.answer == "Done."
