"""How long a reply is asked for, and how a provider's refusal of that is answered."""

import pytest

from sessions.ledger.entries import Compacted
from tests.rig.model_server import Refusal
from tests.rig.wire_formats import Says

LOOK = Says(calls=[("read_file", {"path": "."})])
DONE = Says("Done.")


def limits_asked(model):
    return [request.get("max_tokens") for request in model.requests]


@pytest.mark.parametrize(
    ("name", "limit"),
    [("together/zai-org/GLM-5.3", 64_000), ("together/unknown", 16_000), ("vllm/own", None)],
)
async def test_a_host_is_given_a_limit_and_a_local_server_is_not(using, model, name, limit):
    await (await using(name)).prompt("go", DONE)

    assert limits_asked(model) == [limit]


async def test_a_new_claude_is_asked_as_its_listing_says(using, model):
    thinking = {"supported": True, "types": {"adaptive": {"supported": True}}}
    listed = {"max_input_tokens": 500_000, "max_tokens": 48_000, "capabilities": {"thinking": thinking}}
    model.listing = [{"id": "claude-old"}, {"id": "claude-next-20990101", **listed}]

    await (await using("anthropic/claude-next")).prompt("go", DONE)

    assert limits_asked(model) == [48_000]
    assert model.requests[0]["thinking"]["type"] == "adaptive"


async def test_a_routers_listing_reaches_the_first_request(using, model):
    listed = {
        "context_length": 200_000,
        "top_provider": {"max_completion_tokens": 8_000},
        "reasoning": {"supported_efforts": ["medium", "high"], "mandatory": True},
    }
    model.listing = [{"id": "lab/old"}, {"id": "lab/next", **listed}]

    await (await using("openrouter/lab/next", thinking="off")).prompt("go", DONE)

    assert limits_asked(model) == [8_000]
    assert model.requests[0]["reasoning"] == {"effort": "medium"}


async def test_a_new_gemini_is_asked_as_its_listing_says(gemini, model):
    listed = {"inputTokenLimit": 900_000, "outputTokenLimit": 9_000, "thinking": False}
    model.listing = [{"name": "models/gemini-old"}, {"name": "models/gemini-next", **listed}]

    await (await gemini("gemini-next")).prompt("go", DONE)

    assert model.requests[0]["generationConfig"] == {"maxOutputTokens": 9_000}


async def test_an_allowance_that_counts_the_limit_gets_a_lower_one_and_no_compaction(using, model):
    def free_tier(step):
        def answer(request):
            requested = len(model.bodies[-1]) // 4 + request["max_tokens"]
            if requested <= 8_000:
                return step
            message = f"Request too large on tokens per minute (TPM): Limit 8000, Requested {requested}"
            return Refusal(413, message)

        return answer

    agent = await using("groq/openai/gpt-oss-120b")

    ending = await agent.prompt("go", free_tier(LOOK), free_tier(LOOK), free_tier(DONE))

    assert (ending.answer, agent.entries(Compacted)) == ("Done.", [])
    first, second, third = limits_asked(model)
    assert first > 8_000 > second == third > 2_048


@pytest.mark.parametrize(
    ("refusal", "limit"),
    [
        (Refusal(400, "`max_tokens` must be less than or equal to `8192`"), 8_192),
        (Refusal(400, "max_tokens is too large: 16000. This model supports at most 4,096."), 4_096),
        (Refusal(400, "max_tokens is out of range"), 8_000),
        (Refusal(402, "You requested up to 16000 tokens, but can only afford 6000."), 4_000),
        (Refusal(402, "It costs too much.", fields={"metadata": {"reason": "weight_exceeds_budget"}}), 8_000),
    ],
)
async def test_a_limit_that_is_refused_is_lowered_for_the_session(using, model, refusal, limit):
    agent = await using("openrouter/openrouter/auto")

    assert (await agent.prompt("go", refusal, LOOK, DONE)).answer == "Done."
    assert limits_asked(model) == [16_000, limit, limit]
    assert agent.user.notices() == [
        f"openrouter/openrouter/auto is asked for replies of up to {limit:,} tokens"
    ]


async def test_lowering_a_limit_comes_to_an_end(using, model):
    model.otherwise = Refusal(400, "max_tokens is out of range")

    ending = await (await using("together/unknown")).prompt("go")

    assert "out of range" in str(ending.error)
    assert limits_asked(model) == [16_000, 8_000, 4_000, 2_000, 1_000]


async def test_a_limit_goes_by_its_other_name_or_not_at_all_if_the_server_insists(using, model):
    refusals = [Refusal(400, f"Unknown field {name}") for name in ("max_tokens", "max_completion_tokens")]

    assert (await (await using("together/unknown")).prompt("go", *refusals, DONE)).answer == "Done."
    sent = [[key for key in request if key.startswith("max_")] for request in model.requests]
    assert sent == [["max_tokens"], ["max_completion_tokens"], []]
