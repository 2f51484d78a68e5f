"""Calls and thinking that are written as text, in a whole turn."""

import json

import pytest

from agent.runtime import nudges
from agent.transcript import events
from agent.transcript.narrator import Narrator
from sessions.ledger.entries import Note, Reply
from tests.rig.model_server import CUT, delta, finish
from tests.rig.wire_formats import Says

DONE = Says("Done.")
ARGUMENTS = '{"path": "a.txt", "content": "new"}'
WRITE = f'<tool_call>{{"name": "write_file", "arguments": {ARGUMENTS}}}</tool_call>'
BROKEN = '<tool_call>{"name": "write_file", "arguments": {"path": a.txt}}</tool_call>'
LEFT_OUT = "A part of the model's reply is left out"


def by_letter(text, reason="stop"):
    return [*(delta(content=letter) for letter in text), *finish(reason)]


def speech_in(seen):
    """The answer, the thinking and the lasting notices."""
    return (
        "".join(event.text for event in seen if isinstance(event, events.ModelText)),
        "".join(event.text for event in seen if isinstance(event, events.ModelThought)),
        [event.title for event in seen if isinstance(event, events.Notice) and event.lasting],
    )


def replayed(agent):
    narrator = Narrator()
    return [event for entry in agent.entries(object) for event in narrator.narrate(entry, live=False)]


@pytest.mark.parametrize(
    "markup",
    [
        WRITE,
        "<function=write_file>\n<parameter=path>\na.txt\n</parameter>\n<parameter=content>\nnew\n</parameter>\n"
        "</function>",
        f"<|channel|>commentary to=functions.write_file <|constrain|>json<|message|>{ARGUMENTS}",
    ],
)
async def test_a_written_call_passes_the_gate_and_goes_back_as_a_real_call(start, model, project, markup):
    agent = await start("ask")
    agent.user.choices = ["reject", "once"]
    reply = by_letter(f"<think>Hm.</think>Now.\n{markup}")

    await agent.prompt("go", reply, DONE)
    assert not (project / "a.txt").exists()

    model.steps.clear()
    await agent.prompt("do", reply, DONE)
    assert ((project / "a.txt").read_text(), len(agent.user.approvals)) == ("new", 2)

    sent = model.requests[-1]["messages"][-2]
    assert (sent["content"], sent["tool_calls"][0]["function"]["arguments"]) == ("Now.\n", ARGUMENTS)
    assert "<" not in agent.user.text()


@pytest.mark.parametrize(
    ("text", "answer", "thought", "notices"),
    [
        (f"<think>\nHm.</think>\n\nNow.\n{WRITE}\n", "Now.\nDone.", "Hm.", []),
        ("Hm.\n</think>\n\nYes.", "Hm.\n\n\nYes.", "", []),
        (f"So:\n```\n{WRITE}\n```", f"So:\n```\n{WRITE}\n```", "", []),
        (f"Now.\n{BROKEN}", "Now.\nDone.", "", [nudges.BAD_CALL_TITLE]),
        (f"{WRITE}<tool_response>ok</tool_response>It works.", "Done.", "", [LEFT_OUT]),
    ],
)
async def test_a_replay_shows_what_was_shown(agent, text, answer, thought, notices):
    await agent.prompt("go", by_letter(text), DONE)

    assert speech_in(agent.user.events) == (answer, thought, notices)
    assert speech_in(replayed(agent)) == (answer, thought, notices)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(f"{BROKEN} More.", "stop"), (f"{WRITE}<tool_response>ok", "stop"), (WRITE[:-20], "length")],
)
async def test_what_is_left_out_of_a_reply_is_announced_and_can_be_exported(agent, cli, text, reason):
    await agent.prompt("go", by_letter(text, reason), DONE)

    assert {LEFT_OUT, nudges.BAD_CALL_TITLE} & set(agent.user.notices())
    exported = json.loads(cli("sessions", "export", "--json", agent.session.id).stdout)
    assert any(json.dumps(text) in entry["body"] for entry in exported["entries"])


async def test_calls_that_cannot_be_read_are_asked_for_twice_and_then_fail_the_turn(agent, model):
    model.otherwise = Says(BROKEN)

    ending = await agent.prompt("go")

    assert (ending.reason, len(model.requests), agent.user.text()) == ("failed", 3, "")
    assert "its JSON is not valid" in model.requests[1]["messages"][-1]["content"]
    assert "keeps writing tool calls that cannot be read" in str(ending.error)


async def test_a_model_that_keeps_writing_unreadable_calls_is_guided(start, configure, model):
    configure(f'providers.vllm.base_url = "{model.url}"')
    agent = await start(model="vllm/mock")
    answer = json.dumps({"thought": "", "name": "final_answer", "arguments": {"text": "Done."}})

    await agent.prompt("go", Says(BROKEN), Says(BROKEN), Says(answer))

    assert ["tools" in request for request in model.requests] == [True, True, False]


async def test_a_reply_that_is_only_a_fenced_call_is_not_run_but_asked_about(agent, project):
    await agent.prompt("go", Says(f"```\n{WRITE}\n```"), DONE)

    assert [note.text for note in agent.entries(Note)] == [nudges.QUOTED_CALL]
    assert not (project / "a.txt").exists()


async def test_a_quoted_call_is_not_run_when_the_stream_is_cut_within_its_fence(start, configure, project):
    configure()
    agent = await start()

    await agent.prompt("go", [delta(content="So:\n```\n"), CUT], by_letter(f"{WRITE}\n```"), DONE)

    assert agent.user.text() == f"So:\n```\n{WRITE}\n```"
    assert not (project / "a.txt").exists()


async def test_a_call_whose_stream_is_cut_is_run_once(start, configure):
    configure()
    agent = await start()

    await agent.prompt("go", [delta(content=f"Now.\n{WRITE}"), CUT], by_letter(WRITE), DONE)

    assert agent.user.text() == "Now.\nDone."
    assert sum(len(reply.calls) for reply in agent.entries(Reply)) == 1


def test_an_editor_that_loads_the_session_sees_the_same(editor, model, project):
    def seen():
        return editor.text(), editor.text("agent_thought_chunk")

    model.play(by_letter(f"<think>So.</think>Now.\n{WRITE}"), by_letter("Hm.\n</think>\nYes."))
    editor.open(project, mode="full")
    editor.prompt("go")
    session, live = editor.session, seen()

    editor.reset()
    editor.load(session, project)

    assert live == seen() == ("Now.\nHm.\n\n\nYes.", "So.")
