"""What is peculiar to OpenAI's Responses format. test_contract.py has what all formats share."""

import pytest

from agent.transcript import events
from sessions.ledger.entries import Compacted
from tests.rig.model_server import Refusal
from tests.rig.wire_formats import Says

GPT = "openai/responses/gpt-5.5"
LOOK = Says("Let me look.", "Which file?", [("read_file", {"path": "."})])
DONE = Says("Done.")


def items_of(request, kind):
    return [item for item in request["input"] if item["type"] == kind]


async def test_tools_are_not_strict_so_that_optional_parameters_stay_optional(using, model):
    await (await using(GPT)).prompt("go", DONE)

    tools = {tool["name"]: tool for tool in model.requests[0]["tools"]}
    assert {tool["strict"] for tool in tools.values()} == {False}
    parameters = tools["run_command"]["parameters"]
    assert "needs" in parameters["properties"]
    assert "needs" not in parameters["required"]


async def test_each_message_goes_back_with_its_phase(using, model):
    agent = await using(GPT)
    await agent.prompt("go", LOOK, DONE)
    await agent.prompt("on", DONE)

    messages = items_of(model.requests[-1], "message")
    assert [message.get("phase") for message in messages] == [None, "commentary", "final_answer", None]


async def test_a_model_that_the_catalogue_lacks_is_streamed(using, model):
    agent = await using("openai/responses/brand-new")

    assert (await agent.prompt("go", DONE)).answer == "Done."
    assert model.paths == ["/v1/responses"]
    assert (model.requests[0]["model"], model.requests[0]["stream"]) == ("brand-new", True)


@pytest.mark.parametrize(
    ("name", "thinking", "reasoning"),
    [
        (GPT, "default", {"summary": "auto"}),
        (GPT, "high", {"effort": "high", "summary": "auto"}),
        (GPT, "off", {"effort": "none"}),
        ("openai/responses/gpt-4o", "high", None),
    ],
)
async def test_summaries_are_asked_for_whenever_the_model_reasons(using, model, name, thinking, reasoning):
    await (await using(name, thinking=thinking)).prompt("go", DONE)

    assert model.requests[0].get("reasoning") == reasoning


async def test_an_organisation_that_gets_no_summaries_still_gets_answers(using, model):
    agent = await using(GPT, thinking="low")
    unverified = Refusal(400, "Your organization must be verified to generate reasoning summaries.")

    assert (await agent.prompt("go", unverified, LOOK, DONE)).answer == "Done."
    assert [request["reasoning"] for request in model.requests[1:]] == [{"effort": "low"}] * 2


async def test_encrypted_reasoning_goes_back_in_its_place_and_without_an_id(using, model):
    await (await using(GPT)).prompt("go", LOOK, DONE)

    sent = model.requests[-1]["input"][1:]
    assert [item["type"] for item in sent] == [
        "reasoning",
        "message",
        "function_call",
        "function_call_output",
    ]
    assert sent[0].keys() == {"type", "summary", "encrypted_content"}


async def test_reasoning_that_is_rejected_is_left_out(using, model):
    agent = await using(GPT)
    rejection = Refusal(400, "Item 'rs_1' of type 'reasoning' came without the item after it.")

    assert (await agent.prompt("go", LOOK, rejection, DONE)).answer == "Done."
    assert [entry.method for entry in agent.entries(Compacted)] == ["no_reasoning"]
    assert items_of(model.requests[-1], "reasoning") == []


async def test_a_reply_that_is_not_streamed_is_shown_whole(using):
    def message(text):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    whole = {
        "object": "response",
        "status": "completed",
        "output": [thought, message("One."), message("Two.")],
    }
    agent = await using(GPT)
    await agent.prompt("go", whole)

    assert agent.user.text() == "One.\n\nTwo."
    assert [event.text for event in agent.user.saw(events.ModelThought)] == ["Hm."]
