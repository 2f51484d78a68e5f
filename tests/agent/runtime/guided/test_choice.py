"""Which models are guided."""

import pytest

from agent.config.model_facts import ModelFacts
from agent.runtime.guided.model_criteria import is_small_model
from tests.agent.runtime.guided.replies import answer, is_guided
from tests.rig.model_server import Refusal
from tests.rig.wire_formats import Says

UNREADABLE = Says('<tool_call>{"name": "read_file", "arguments": {oops}}</tool_call>')
INVALID = Says(calls=[("read_file", {})])
DONE = Says("Done.")


@pytest.mark.parametrize(
    ("about", "expected"),
    [
        ({"billions": 3}, True),
        ({"billions": 30}, False),
        ({"billions": 30, "abilities": ()}, True),
        ({"billions": 3, "settings": 'tool_calling = "plain"'}, False),
        ({"billions": 30, "settings": 'tool_calling = "guided"'}, True),
        ({"billions": 3, "shown": {"remote_host": "https://cloud.invalid"}}, False),
    ],
)
async def test_size_abilities_and_the_setting_decide(ollama, model, about, expected):
    agent = await ollama(**about)

    await agent.prompt("go", answer("Done."))

    assert is_guided(model.requests[0]) == expected
    assert ("Guiding the tool calls of ollama/m" in agent.user.notices()) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vllm/meta-llama/Llama-3.2-3B-Instruct", True),
        ("lmstudio/qwen3-0.6b", True),
        ("ollama/gemma3n:e2b", True),
        ("llamacpp/SmolLM2-135M-Instruct-Q4_0.gguf", True),
        ("vllm/Qwen3-30B-A3B", False),
        ("vllm/Mixtral-8x7B", False),
        ("lmstudio/Qwen2.5-14B-Instruct-1M-4bit", False),
        ("lmstudio/devstral", False),
    ],
)
def test_a_name_tells_the_size_when_the_server_does_not(name, expected):
    assert is_small_model(name, ModelFacts()) == expected


@pytest.mark.parametrize("provider", ["vllm", "lmstudio", "llamacpp"])
async def test_other_local_servers_get_the_schema_as_a_response_format(start, configure, model, provider):
    configure(f'providers.{provider}.base_url = "{model.url}"')
    agent = await start(model=f"{provider}/tiny-3b")

    ending = await agent.prompt("go", answer("Done."))

    assert ending.answer == "Done."
    assert "anyOf" in model.requests[0]["response_format"]["json_schema"]["schema"]


async def test_a_server_that_refuses_schemas_gets_plain_calls_from_then_on(start, configure, model):
    configure(f'providers.vllm.base_url = "{model.url}"')
    agent = await start(model="vllm/tiny-3b")

    ending = await agent.prompt("go", Refusal(400, "response_format is not supported"), DONE)
    await agent.prompt("on", DONE)

    assert (ending.answer, list(map(is_guided, model.requests))) == ("Done.", [True, False, False])
    assert "The tool calls of vllm/tiny-3b cannot be guided, so they are plain" in agent.user.notices()


@pytest.mark.parametrize("failures", [[UNREADABLE] * 2, [INVALID] * 4])
async def test_a_model_that_keeps_failing_is_guided_and_stays_so(ollama, start, host, model, failures):
    agent = await ollama()

    await agent.prompt("go", *failures, answer("Done."))
    await agent.prompt("on", answer("Done."))

    assert list(map(is_guided, model.requests)) == [False] * len(failures) + [True, True]


async def test_failing_commands_and_a_few_bad_calls_leave_a_large_model_alone(ollama, model):
    failing = [Says(calls=[("run_command", {"command": f"exit {code}"})]) for code in range(1, 6)]

    await (await ollama()).prompt("go", INVALID, INVALID, *failing, UNREADABLE, DONE)

    assert not any(map(is_guided, model.requests))


async def test_calls_that_the_server_refused_long_apart_do_not_add_up(start, configure, model):
    configure(f'providers.vllm.base_url = "{model.url}"')
    agent = await start(model="vllm/large")
    refused = Refusal(400, "No such tool.", fields={"code": "tool_use_failed"})

    await agent.prompt("go", refused, DONE)
    await agent.prompt("on", refused, DONE)

    assert list(map(is_guided, model.requests)) == [False] * 4
