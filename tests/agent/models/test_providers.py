import importlib.util
import json
import re
from functools import cache
from pathlib import Path

import pytest

from agent.base.errors import BadRequestError, ConfigError
from agent.config.model_facts import ModelFacts, Rates
from agent.config.providers import known_providers
from agent.host.host import Host
from agent.models.formats.gemini import GeminiModel
from agent.models.formats.openai_responses import OpenAIResponsesModel
from agent.models.http.error_classification import classify_error, window_named_in
from agent.models.http.retryable_statuses import retry_delay_s
from agent.models.published_facts import facts_from_listing, facts_from_litellm
from agent.transcript import events
from sessions.ledger.values import Usage
from tests.rig.machine import environment
from tests.rig.model_server import Refusal, delta, finish
from tests.rig.wire_formats import Says

LOOK = Says(calls=[("read_file", {"path": "."})])
DONE = Says("Done.")


@pytest.mark.parametrize(
    ("name", "thinking", "expected"),
    [
        ("openai/gpt-5.1", "off", {"reasoning_effort": "none"}),
        ("openai/gpt-4o", "high", {"reasoning_effort": None}),
        ("mistral/mistral-medium-latest", "low", {"reasoning_effort": "high", "stream_options": None}),
        ("deepseek/new", "off", {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
        ("llamacpp/any", "off", {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            "openrouter/anthropic/claude-x",
            "max",
            {"reasoning": {"effort": "high"}, "cache_control": {"type": "ephemeral"}},
        ),
        ("anthropic/claude-sonnet-5-5", "off", {"output_config": {"effort": "low"}, "max_tokens": 64_000}),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 3_125}}),
        ("anthropic/claude-haiku-4-5", "default", {"thinking": None}),
        ("openrouter/openrouter/auto", "default", {"cache_control": {"type": "ephemeral"}}),
        ("openrouter/openai/gpt-5.5", "default", {"cache_control": None}),
        ("deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
        ("groq/openai/gpt-oss-120b", "off", {"reasoning_effort": "low"}),
        ("xai/grok-4.7", "off", {"reasoning_effort": "low"}),
        ("groq/any", "default", {"prompt_cache_key": None, "reasoning_effort": None}),
    ],
)
async def test_each_provider_is_asked_in_its_own_way(using, model, name, thinking, expected):
    await (await using(name, thinking=thinking)).prompt("go", DONE)

    assert {key: model.requests[0].get(key) for key in expected} == expected


async def test_one_history_is_made_legal_for_each_provider_in_turn(using, model, env):
    env |= {"MISTRAL_API_KEY": "key", "DEEPSEEK_API_KEY": "key", "ANTHROPIC_API_KEY": "key"}
    others = "".join(
        f'providers.{name}.base_url = "{model.url}"\n' for name in ("mistral", "deepseek", "anthropic")
    )
    agent = await using("vllm/kimi", others)
    function = {"name": "read_file", "arguments": '{"path": ".", "limit": 1e999}'}
    odd = [delta(tool_calls=[{"id": "functions.read_file:0", "function": function}]), *finish("tool_calls")]
    await agent.prompt("go", odd, Refusal(404))

    for name in ("mistral/m", "deepseek/d", "anthropic/a"):
        await agent.session.configure(model=name)
        assert (await agent.prompt("on", DONE)).error is None

    mistral, deepseek = (request["messages"] for request in model.requests[-3:-1])
    assert [m["role"] for m in mistral] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[a-z0-9]{9}", mistral[3]["tool_call_id"])
    assert all(m["reasoning_content"] for m in deepseek if m["role"] == "assistant")


async def test_reasoning_that_comes_in_pieces_goes_back_whole(using, model):
    def piece(**fields):
        return delta(
            reasoning_details=[
                {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1", **fields}
            ]
        )

    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "x"}
    stream = [piece(text="Le"), piece(text="t me"), piece(signature="s"), delta(reasoning_details=[sealed])]
    agent = await using("openrouter/anthropic/claude-x")
    await agent.prompt("go", [*stream, delta(content="Hi"), *finish("stop")])
    await agent.prompt("on", DONE)

    first, second = model.requests[1]["messages"][2]["reasoning_details"]
    assert (first["text"], first["signature"], second) == ("Let me", "s", sealed)


async def test_the_cache_key_is_dropped_for_a_server_that_rejects_it(agent, model):
    await agent.prompt("go", Refusal(400, "property 'prompt_cache_key' is unsupported"), LOOK, DONE)

    assert [request.get("prompt_cache_key") for request in model.requests] == [agent.session.id, None, None]


@pytest.mark.parametrize("name", ["anthropic/a", "gemini/g"])
async def test_an_address_that_serves_only_chat_completions_still_works(using, model, name):
    model.absent = ["/v1/messages"]

    assert (await (await using(name)).prompt("go", LOOK, DONE)).answer == "Done."
    assert model.requests[-1]["messages"][0]["role"] == "system"


async def test_providers_go_by_their_aliases_and_models_by_their_roles(start, configure, model, host):
    configure(
        f'model_roles.strong = "Box/big"\n[providers.lab]\n'
        f'base_url = "{model.url}"\nwire = "MESSAGES"\naliases = ["box"]'
    )
    ending = await (await start(model="strong")).prompt("go", DONE)

    assert (ending.entries[-2].model, "max_tokens" in model.requests[0]) == ("lab/big", True)
    settings = (await host.settings()).settings
    assert [host.catalogue.find_provider(n, settings).name for n in ("copilot", "cerebras")] == [
        "github_copilot",
        "cerebras",
    ]
    with pytest.raises(BadRequestError, match="LiteLLM's"):
        await start(model="nonsense/x")


async def test_the_key_of_a_litellm_provider_in_use_does_not_reach_commands(start, configure, env):
    env |= {"CEREBRAS_API_KEY": "hunter2", "AZURE_API_KEY": "hunter2"}
    configure('fallback_models = ["cerebras/x"]')

    assert "hunter2" not in await (await start()).run("env")


@cache
def whole_catalogue():
    package = Path(importlib.util.find_spec("litellm").origin).parent
    return json.loads((package / "model_prices_and_context_window_backup.json").read_bytes())


def catalogue_entry(provider, model):
    whole = whole_catalogue()
    return whole.get(f"{provider.litellm_name or provider.name}/{model}") or whole.get(model, {})


def test_the_catalogue_gives_what_its_whole_file_holds():
    whole = whole_catalogue()
    for provider, model, key in [("openai", "gpt-5.5", "gpt-5.5"), ("xai", "grok-4.7", "xai/grok-4.7")]:
        facts = facts_from_litellm(provider, model)
        assert (facts.window, facts.rates[0].input) == (
            whole[key]["max_input_tokens"],
            whole[key]["input_cost_per_token"],
        )
        assert facts.rates[1].above >= 200_000
    assert facts_from_litellm("groq", "gpt-5.5") == facts_from_litellm("openai", "metadata") == ModelFacts()
    assert facts_from_litellm("chatgpt", "gpt-5.5").rates is None


def test_the_catalogue_says_that_each_default_model_calls_tools():
    defaults = {
        provider.name: catalogue_entry(provider, provider.default_model)
        for provider in known_providers({}, {}).values()
        if provider.default_model
    }

    unconfirmed = {name for name, entry in defaults.items() if not entry.get("supports_function_calling")}
    assert unconfirmed == {"openrouter"}, "only a router has no abilities of its own"


async def test_the_default_models_of_openai_and_gemini_need_no_litellm(tmp_path):
    async with Host(environment(tmp_path) | {"OPENAI_API_KEY": "key", "GEMINI_API_KEY": "key"}) as host:
        settings = (await host.settings()).settings
        names = await host.catalogue.models_to_offer(settings)
        opened = [await host.catalogue.open(name, settings, tmp_path) for name in names]

    assert [type(model) for model in opened] == [OpenAIResponsesModel, GeminiModel]


def test_a_price_counts_the_cache_and_the_tier():
    facts = ModelFacts(rates=(Rates(1, 10, cached=0.1, cache_write=2), Rates(3, 30, above=1_000)))
    usage = Usage(input_tokens=100, output_tokens=1, cached_tokens=50, cache_write_tokens=20)

    assert facts.add_cost(usage).cost_usd == 30 + 5 + 40 + 10
    assert facts.add_cost(Usage(input_tokens=2_000, output_tokens=1)).cost_usd == 6_030
    assert facts.add_cost(usage.model_copy(update={"cost_usd": 7})).cost_usd == 7
    assert (
        ModelFacts().add_cost(usage).cost_usd
        is facts_from_listing({"pricing": {"prompt": "-1", "completion": "-1"}}).rates
        is None
    )


async def test_the_settings_come_before_the_server_and_unknown_stays_unknown(start, configure, model):
    model.listing = [
        {"id": "mock", "context_length": 50_000, "pricing": {"prompt": "0.001", "completion": "0"}}
    ]
    listed = await start()
    cost = (await listed.prompt("go", DONE)).usage.input_tokens / 1_000
    assert [(used.window, used.cost_usd) for used in listed.user.saw(events.ContextUsed)] == [
        (50_000, pytest.approx(cost))
    ]

    configure('[model_facts."OpenAI/mock"]\ncontext_tokens = 40_000\ninput_usd = 0\noutput_usd = 1e6')
    configured = await start()
    await configured.prompt("go", DONE)
    assert [(used.window, used.cost_usd) for used in configured.user.saw(events.ContextUsed)] == [
        (40_000, 20)
    ]
    model.listing = []
    await configured.session.configure(model="openai/other")
    assert (await configured.prompt("go", DONE)).usage.cost_usd is None
    assert "$20.0000 or more (1 of unknown cost)" in await configured.command("/cost")
    assert "whose size is unknown" in await configured.command("/context")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[model_facts."a/b"]\ninput_usd = 1', "needs both"),
        ('[model_facts."a/b"]\nimage = true', "did you mean images"),
        ('model_roles.fast = "quick"', "provider/name"),
        ('providers.openai.quirks = ["odd"]', "no_stream_options"),
        ('limits.model_silence_s = "long"', "model_silence_s"),
    ],
)
async def test_a_bad_model_setting_is_named(host, configure, text, message):
    configure(text)
    with pytest.raises(ConfigError, match=rf"line [23].*{message}"):
        await host.settings()


async def test_a_local_server_that_cuts_the_prompt_is_noticed(using, model):
    def reply(tokens):
        return [
            delta(content="Hi"),
            *finish("stop")[:1],
            {"usage": {"prompt_tokens": tokens, "completion_tokens": 1}},
        ]

    model.listing = [{"id": "m", "max_model_len": 11_000}]
    agent = await using("vllm/m")
    await agent.prompt("go", reply(2_048))
    assert agent.user.notices() == ["vllm/m has a window of only 11,000 tokens"]
    await agent.prompt("word " * 1_000, reply(2_048))
    assert agent.user.notices()[1:] == ["The server of vllm/m seems to cut the prompt"]


@pytest.mark.parametrize(
    ("status", "detail", "failure", "window"),
    [
        (400, "request (5010 tokens) exceeds the available context size (4096 tokens)", "overflow", 4_096),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow", 200_000),
        (
            400,
            "This model's maximum prompt length is 131072 but the request contains 140000",
            "overflow",
            131_072,
        ),
        (400, "Your input exceeds the context window of this model.", "overflow", None),
        (429, "Too many tokens, please wait before trying again.", "limited", None),
        (429, "You exceeded your current quota: insufficient_quota", "credit", None),
        (400, "Your credit balance is too low to access the API", "credit", None),
        (400, "API key not valid. Please pass a valid API key.", "key", None),
        (500, "image input is not supported - hint: provide the mmproj", "rejected", None),
        (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 45000.", "overflow", 30_000),
        (400, "modelStreamErrorException", "passing", None),
        (529, "Overloaded", "passing", None),
        (400, "Input Tokens Exceeded: The request holds more than this model takes.", "overflow", None),
        (400, "Your messages are too long for this model.", "overflow", None),
        (400, "Token limit reached", "output_limit", None),
        (400, "max_tokens: 64000 > 8192, which is the most for this model", "output_limit", None),
        (
            400,
            "input length and `max_tokens` exceed context limit: 190000 + 16000 > 200000",
            "overflow",
            200_000,
        ),
        (400, "tool_use_failed: the model wrote that its context window is full", "bad_tool_call", None),
        (500, "error parsing tool call: unexpected end of JSON input", "bad_tool_call", None),
        (429, "Quota exceeded for metric: requests, limit: 0, model: pro", "credit", None),
        (429, "Quota exceeded for metric: requests, limit: 10, model: pro", "limited", None),
    ],
)
def test_failures_are_told_apart(status, detail, failure, window):
    assert (classify_error(status, detail), window_named_in(detail)) == (failure, window)


def test_a_wait_is_read_in_each_of_its_forms():
    headers = [
        {"retry-after": "2"},
        {"retry-after-ms": "2000"},
        {"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"},
        {"retry-after": "nan"},
    ]
    assert [retry_delay_s(each, "") for each in headers] == [2, 2, 0, None]
    assert retry_delay_s({}, "{'retryDelay': '41s'}") == 41
