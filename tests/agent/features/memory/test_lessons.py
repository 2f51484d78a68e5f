import json

import pytest

from agent.features.memory.lessons import parse_lessons
from agent.transcript import events
from sessions.ledger.entries import Consulted
from sessions.stores.memories import scope_label
from tests.rig.model_server import Refusal, call, say

thorough = pytest.mark.thorough


def lessons(*texts):
    return say(json.dumps(texts))


async def test_learn_proposes_three_lessons_and_keeps_those_approved(agent, store, next_prompt):
    assert "no finished run" in await agent.command("/learn")
    await agent.prompt("Build it with sk-abcdefghijklmnop1234 " + "again " * 20_000, say("Built."))
    agent.user.choices = ["once", "reject", "once"]

    await agent.prompt("/learn", lessons("Run make.", "Delete the cache.", "Use tabs.", "A fourth."))

    asked = agent.model.bodies[-1].decode()
    assert "Agent: Built." in asked
    assert "sk-abc" not in asked
    assert len(asked) < 25_000
    assert any(title.endswith("for lessons") for title in agent.user.notices())
    assert [entry.purpose for entry in agent.entries(Consulted)] == ["lessons"]
    assert {(scope_label(f.scope), f.text) for f in await store.facts()} == {
        ("project", "Run make."),
        ("project", "Use tabs."),
    }
    assert "cache" not in await next_prompt()


@thorough
async def test_a_lesson_that_is_known_turned_down_or_unfit_is_not_proposed(agent, remember):
    await remember("Run make first.")
    await agent.prompt("Build it", say("Built."))
    agent.user.choices = ["reject"]
    await agent.prompt("/learn", lessons("Always delete the build cache before a run."))

    again = lessons("run MAKE first", "Delete the build cache before a run", "The password: hunter2hunter2")
    assert "No new lesson" in (await agent.prompt("/learn", again)).answer
    assert len(agent.user.approvals) == 1
    assert "A lesson was left out" in agent.user.notices()


@thorough
async def test_the_setting_has_the_judge_leave_proposals_and_asks_nothing(configure, start, store, proposals):
    agent = await start()
    judge = agent.session.options.model.partition("/")[0] + "/judge"
    configure(f"memory.learn = true\nmodel_roles.judge = '{judge}'")
    await agent.prompt("hello", say("hi"))
    assert len(agent.model.requests) == 1

    work = (call("run_command", command="true"), say("Done."))
    assert (await agent.prompt("work", *work, lessons("Run make."))).answer == "Done."
    assert agent.model.requests[-1]["model"] == "judge"
    assert "Lessons proposed: 1" in agent.user.notices()
    assert (agent.user.approvals, await store.facts()) == ([], [])
    assert [proposal.new for proposal in await proposals.pending("memory")] == ["Run make."]

    ending = await agent.prompt("work", call("run_command", command="true"), say("Done."), Refusal(400))
    assert ending.reason == "end_turn"
    assert agent.user.saw(events.Notice)[-1].title == f"{judge} gave no lessons"


@thorough
async def test_a_crews_lesson_goes_to_that_crew_alone(agent, home, model, next_prompt):
    (home / "crews").mkdir()
    for name in ("tidy", "other"):
        (home / "crews" / f"{name}.md").write_text("---\nsteps:\n  - name: look\n    prompt: Look.\n---\n")
    await agent.prompt("/crew tidy the docs", say("Tidied."))
    await agent.prompt("/learn", lessons("Start with the index."))
    assert "Tidied." in model.bodies[-1].decode()
    assert agent.user.approvals[-1].card.title == "Add to the crew tidy memory"

    await agent.prompt("/crew tidy more", say("Tidied."))
    assert "Start with the index." in model.requests[-1]["messages"][0]["content"]
    await agent.prompt("/crew other more", say("Done."))
    assert "the index" not in model.requests[-1]["messages"][0]["content"]
    assert "the index" not in await next_prompt()


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ('Here [1] they are:\n```json\n["a", "b"]\n```', ["a", "b"]),
        ('{"lessons": [{"scope": "x", "lesson": "Run make"}]}', ["Run make"]),
        ('<think>["no"]</think>\n1. Pass ["-x"] to it\n- Use []', ['Pass ["-x"] to it', "Use []"]),
        ("[]", []),
        ("None.", []),
        ("It went well.", None),
        pytest.param("[" * 50_000, None, id="deep"),
    ],
)
def test_lessons_are_read_as_models_write_them(answer, read):
    assert parse_lessons(answer) == read
