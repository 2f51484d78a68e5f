"""Each kind of error that hosted providers give gets its own remedy."""

import json

import pytest

from agent.models.http.error_bodies import error_in_event, status_of_stream_error
from agent.models.http.error_classification import classify_error, window_named_in
from agent.transcript import events
from sessions.ledger.entries import Compacted
from tests.rig.model_server import Refusal, Verbatim, delta
from tests.rig.wire_formats import Says

DONE = Says("Done.")
NO_QUOTA = {"type": "insufficient_quota", "code": "insufficient_quota", "message": "Your quota is spent."}
BAD_CALL = {"type": "invalid_request_error", "code": "tool_use_failed", "message": "No such tool."}


def refusal(status, error):
    return Refusal(status, error["message"], fields=error)


@pytest.mark.parametrize(
    "answer",
    [
        refusal(429, NO_QUOTA),
        [{"type": "error", "error": NO_QUOTA}],
        [{"type": "error", "code": "insufficient_quota", "message": NO_QUOTA["message"]}],
        [{"type": "response.failed", "response": {"error": NO_QUOTA}}],
    ],
)
async def test_a_spent_quota_is_not_tried_again_and_the_remedy_is_named(using, model, answer):
    ending = await (await using("openai/responses/gpt-5.5")).prompt("go", answer)

    assert "Your quota is spent. Add credit" in str(ending.error)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "error",
    [
        json.dumps({"error": NO_QUOTA}, indent=2),
        json.dumps({"error": NO_QUOTA}, indent=2) + "\n",
        json.dumps({"error": NO_QUOTA}) + "\n\ndata: [DONE]\n\n",
        'event: error\ndata: {"code": "402", "message": "Your quota is spent."}\n\ndata: [DONE]\n\n',
    ],
)
async def test_an_error_ends_a_reply_however_the_stream_frames_it(agent, model, error):
    stream = f"data: {json.dumps(delta(content='Half'))}\n\n{error}"

    ending = await agent.prompt("go", Verbatim(200, {"Content-Type": "text/event-stream"}, stream.encode()))

    assert "Your quota is spent. Add credit" in str(ending.error)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("status", "message", "failure", "window"),
    [
        (400, "Budget has been exceeded! Current cost: 10.1, Max budget: 10.0", "credit", None),
        (429, "Budget has been exceeded! Current cost: 10.1, Max budget: 10.0", "credit", None),
        (403, "Your newly created team doesn't have any credits yet.", "credit", None),
        (429, "Quota exceeded for metric: requests, limit: 0.", "credit", None),
        (429, "Rate limit: 0.5 requests a second.", "limited", None),
        (400, "throttlingException: Too many tokens, please wait before trying again.", "limited", None),
        (400, "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.", "overflow", 8192),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", "overflow", 272000),
        (400, "Your request exceeded model token limit: 262144", "overflow", 262144),
        (400, "max_tokens must be at least 1, got -120.", "overflow", None),
    ],
)
def test_other_servers_words_for_the_same_failures(status, message, failure, window):
    assert (classify_error(status, message), window_named_in(message)) == (failure, window)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"code": "429"}, 429),
        ({"status": 401}, 401),
        ({"type": "request_too_large"}, 413),
        ({"code": 1302}, 500),
    ],
)
def test_an_error_in_a_stream_has_the_status_that_it_names(error, status):
    assert status_of_stream_error(error) == status


def test_an_event_whose_code_means_success_is_no_error():
    assert error_in_event({"code": 0, "message": "Success", "usage": {}}) is None


@pytest.mark.parametrize(
    ("reason", "requests"), [("in_flight_budget_exhausted", 2), ("insufficient_credits", 1)]
)
async def test_a_402_is_tried_again_only_if_other_requests_hold_the_credit(using, model, reason, requests):
    no_credit = Refusal(402, "Not enough credit.", fields={"metadata": {"reason": reason}})

    await (await using("openrouter/openrouter/auto")).prompt("go", no_credit, DONE)

    assert len(model.requests) == requests


@pytest.mark.parametrize("answer", [refusal(400, BAD_CALL), [{"error": BAD_CALL | {"status_code": 400}}]])
async def test_a_call_that_the_server_could_not_use_is_tried_again(using, answer):
    assert (await (await using("groq/any")).prompt("go", answer, DONE)).answer == "Done."


async def test_a_model_whose_calls_keep_failing_ends_the_turn_with_the_cause(using, model):
    model.otherwise = refusal(400, BAD_CALL)

    ending = await (await using("groq/any")).prompt("go")

    assert "No such tool. The model wrote a call" in str(ending.error)
    assert len(model.requests) == 4


async def test_a_local_model_whose_calls_keep_failing_is_guided(using, model):
    model.otherwise = refusal(400, BAD_CALL)

    await (await using("vllm/large")).prompt("go")

    assert ["response_format" in request for request in model.requests] == [False, False, True, True]


@pytest.mark.parametrize(
    ("answer", "is_compacted"),
    [
        (Refusal(400, "Input Tokens Exceeded: the request holds more than this model takes."), True),
        (Refusal(400, "The messages are too long for this model."), True),
        ([{"error": {"code": 400, "message": "Token limit reached"}}], False),
    ],
)
async def test_only_an_error_about_the_input_compacts(agent, model, project, answer, is_compacted):
    (project / "long").write_text("a line of text\n" * 600)
    await agent.use("read_file", path="long")

    ending = await agent.prompt("on", answer, DONE, DONE)

    assert bool(agent.entries(Compacted)) == is_compacted
    assert (ending.error is None) == is_compacted


@pytest.mark.parametrize(
    ("name", "message", "field", "fallback"),
    [
        (
            "openrouter/openrouter/auto",
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
            "reasoning",
            {"effort": "low"},
        ),
        (
            "groq/new",
            "`reasoning_effort` must be one of `low`, `medium`, or `high`",
            "reasoning_effort",
            "low",
        ),
        (
            "anthropic/claude-new",
            '"thinking.type.disabled" is not supported for this model.',
            "output_config",
            {"effort": "low"},
        ),
    ],
)
async def test_a_model_that_cannot_stop_thinking_thinks_little(using, model, name, message, field, fallback):
    agent = await using(name, thinking="off")
    await agent.prompt("go", Refusal(400, message), DONE)
    await agent.prompt("on", DONE)

    assert [request[field] for request in model.requests[1:]] == [fallback] * 2
    assert agent.user.notices() == [f"{name} cannot turn thinking off, and is asked to think little"]


CLAUDE_REFUSES = [
    {"type": "message_start", "message": {}},
    {
        "type": "message_delta",
        "delta": {"stop_reason": "refusal", "stop_details": {"explanation": "weapons"}},
    },
]
AZURE_REFUSES = [
    delta(content="Well"),
    {
        "choices": [
            {"finish_reason": "content_filter", "content_filter_results": {"weapons": {"filtered": True}}}
        ]
    },
]
GEMINI_REFUSES = [
    {"promptFeedback": {"blockReason": "SAFETY", "safetyRatings": [{"category": "weapons", "blocked": True}]}}
]


@pytest.mark.parametrize(
    ("wire", "answer"), [("messages", CLAUDE_REFUSES), ("chat", AZURE_REFUSES), ("gemini", GEMINI_REFUSES)]
)
async def test_a_refusals_reason_is_shown_at_once_and_in_a_replay(using, wire, answer):
    agent = await using("lab/any", f'providers.lab.wire = "{wire}"')

    assert (await agent.prompt("go", answer)).reason == "refusal"
    await agent.session.replay()

    live, replayed = agent.user.saw(events.Notice)
    assert "weapons" in live.detail
    assert replayed.detail == live.detail
