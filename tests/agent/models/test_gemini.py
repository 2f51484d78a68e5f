"""What is peculiar to the Gemini API. test_contract.py has what all formats share."""

import base64

import pytest

from agent.services.queries.model_check import check_model
from sessions.ledger.entries import Reply
from tests.rig.model_server import Refusal
from tests.rig.wire_formats import Says

LOOK = Says(calls=[("read_file", {"path": "."})])
DONE = Says("Done.")


def over_quota(limit, period, tier="free_tier"):
    details = [{"violations": [{"quotaId": f"GenerateRequestsPer{period}"}]}, {"retryDelay": "0s"}]
    message = f"You exceeded your current quota.\n* Metric: {tier}_requests, limit: {limit}"
    return Refusal(429, message, fields={"status": "RESOURCE_EXHAUSTED", "details": details})


def models_asked(model):
    return [path.removeprefix("/v1beta/models/").partition(":")[0] for path in model.paths]


async def test_a_free_key_ends_up_on_a_model_that_it_may_use(gemini, model):
    agent = await gemini()

    ending = await agent.prompt("go", over_quota(0, "Minute"), LOOK, over_quota(20, "Day"), DONE)

    assert ending.answer == "Done."
    assert models_asked(model) == [
        "gemini-pro-latest",
        "gemini-flash-latest",
        "gemini-flash-latest",
        "gemini-flash-lite-latest",
    ]
    assert agent.user.notices() == [
        "Falling back to gemini/gemini-flash-latest",
        "Falling back to gemini/gemini-flash-lite-latest",
    ]


async def test_a_free_key_with_no_quota_left_is_told_what_to_do(gemini, model):
    model.otherwise = over_quota(20, "Day")

    ending = await (await gemini()).prompt("go")

    assert "Turn on billing" in str(ending.error)
    assert len(models_asked(model)) == len(set(models_asked(model))) == 3


async def test_the_doctor_tries_the_model_that_a_free_key_ends_up_on(gemini, host, model, project):
    await gemini()
    settings = (await host.settings()).settings
    model.play(over_quota(0, "Day"), Says(calls=[("ping", {})]))

    status, detail = await check_model(host, settings, "gemini/gemini-pro-latest", project, print)

    assert status == "warning"
    assert "gemini/gemini-flash-latest answered" in detail


async def test_a_minutes_quota_is_waited_for(gemini, model):
    ending = await (await gemini()).prompt("go", over_quota(5, "Minute"), DONE)

    assert (ending.answer, models_asked(model)) == ("Done.", ["gemini-pro-latest"] * 2)


async def test_a_paid_key_is_not_moved_to_another_model(gemini, model):
    ending = await (await gemini()).prompt("go", over_quota(250, "Day", "paid_tier"))

    assert "raise its quota" in str(ending.error)
    assert models_asked(model) == ["gemini-pro-latest"]


@pytest.mark.parametrize(
    ("name", "thinking", "config"),
    [
        ("gemini-pro-latest", "default", {"includeThoughts": True}),
        ("gemini-pro-latest", "off", {"thinkingLevel": "low", "includeThoughts": True}),
        ("gemini-pro-latest", "max", {"thinkingLevel": "high", "includeThoughts": True}),
        ("gemini-2.5-pro", "off", {"thinkingBudget": 512, "includeThoughts": True}),
        ("gemini-2.5-flash", "off", {"thinkingBudget": 0}),
    ],
)
async def test_each_generation_is_asked_to_think_in_its_own_way(gemini, model, name, thinking, config):
    await (await gemini(name, thinking=thinking)).prompt("go", DONE)

    assert model.requests[0]["generationConfig"]["thinkingConfig"] == config


async def test_another_models_call_goes_with_the_signature_that_skips_the_check(gemini, model):
    agent = await gemini()
    await agent.session.configure(model="openai/mock")
    await agent.prompt("go", LOOK, DONE)
    await agent.session.configure(model="gemini/gemini-pro-latest")

    assert (await agent.prompt("on", DONE)).error is None
    (call,) = model.requests[-1]["contents"][1]["parts"]
    assert base64.b64decode(call["thoughtSignature"]) == b"skip_thought_signature_validator"


async def test_a_signature_that_follows_the_text_goes_back_with_it(gemini, model):
    parts = [{"text": "Hi."}, {"text": "", "thoughtSignature": "c2lnbmVk"}]
    agent = await gemini()
    await agent.prompt("go", [{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}])
    await agent.prompt("on", DONE)

    assert model.requests[-1]["contents"][1]["parts"] == [{"text": "Hi.", "thoughtSignature": "c2lnbmVk"}]


async def test_thinking_is_counted_as_output(gemini):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 30}
    candidate = {"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    agent = await gemini()
    await agent.prompt("go", [{"candidates": [candidate], "usageMetadata": usage}])

    assert agent.entries(Reply)[0].usage.output_tokens == 32
