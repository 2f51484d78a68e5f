"""Ollama's own API: the window, the model's sampling settings, and its errors."""

import json

import pytest

from agent.config.ollama_host import ollama_url
from agent.transcript import events
from sessions.ledger.entries import Compacted
from tests.rig.model_server import CUT, Broken, Refusal, Verbatim
from tests.rig.wire_formats import Says

DONE = Says("Done.")
READ = Says("Let me look.", "Which file?", [("read_file", {"path": "a"})])


@pytest.mark.parametrize(
    ("value", "url"),
    [
        (":11434", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("::", "http://[::1]:11434"),
        ("[::]", "http://[::1]:11434"),
        ("[::]:1234", "http://[::1]:1234"),
        ("::1", "http://[::1]:11434"),
        ("[fd00::7]:1234", "http://[fd00::7]:1234"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("10.0.0.7", "http://10.0.0.7:11434"),
        ("gpu-box:1234", "http://gpu-box:1234"),
        ("gpu-box:", "http://gpu-box:11434"),
        ("gpu-box:99999", "http://gpu-box:11434"),
        ("gpu-box:-1", "http://gpu-box:11434"),
        (' "gpu-box" ', "http://gpu-box:11434"),
        ("http://gpu-box", "http://gpu-box:80"),
        ("https://gpu-box/", "https://gpu-box:443"),
        ("https://gpu-box:8443/ollama", "https://gpu-box:8443/ollama"),
        ("http://localhost:11434/v1", "http://localhost:11434"),
        ("ollama.com", "https://ollama.com:443"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(value, url):
    assert ollama_url(value) == url


async def test_a_turn_with_a_call_runs_over_its_own_api(ollama, model, project):
    (project / "a").write_text("text")
    agent = await ollama()

    ending = await agent.prompt("go", READ, DONE)

    assert (ending.answer, model.paths) == ("Done.", ["/api/chat", "/api/chat"])
    *_, called, result = model.requests[1]["messages"]
    assert called["thinking"] == "Which file?"
    assert called["tool_calls"][0]["function"] == {"name": "read_file", "arguments": {"path": "a"}}
    assert (result["tool_name"], result["content"]) == ("read_file", "1\ttext")
    assert ending.usage.output_tokens == 40


async def test_only_the_window_is_set_so_the_models_sampling_holds(ollama, model):
    agent = await ollama()

    await agent.prompt("go", DONE)

    assert model.requests[0]["options"] == {"num_ctx": 32_768}
    assert (model.requests[0]["truncate"], model.requests[0]["shift"]) == (False, False)
    assert agent.user.saw(events.ContextUsed)[-1].window == 32_768
    assert agent.user.notices() == []


@pytest.mark.parametrize(
    ("about", "window"),
    [
        ({"trained": 16_384}, 16_384),
        ({"shown": {"parameters": "temperature 0.3\nnum_ctx      65536"}}, 65_536),
        ({"shown": {"parameters": "num_ctx 2048"}}, 32_768),
        ({"settings": 'model_facts."ollama/m".context_tokens = 20_000'}, 20_000),
        ({"settings": "context_tokens = 20_000"}, 20_000),
    ],
)
async def test_the_window_follows_the_model_and_the_settings(ollama, model, about, window):
    await (await ollama(**about)).prompt("go", DONE)

    assert model.requests[0]["options"]["num_ctx"] == window


async def test_a_loaded_model_is_not_loaded_again_with_a_smaller_window(ollama, model):
    model.loaded = [{"name": "m:latest", "model": "m:latest", "context_length": 100_000}]

    await (await ollama()).prompt("go", DONE)

    assert model.requests[0]["options"]["num_ctx"] == 100_000


@pytest.mark.parametrize(
    ("abilities", "thinking", "sent"),
    [
        (("tools", "thinking"), "off", False),
        (("tools", "thinking"), "high", True),
        (("tools", "thinking"), "default", None),
        (("tools",), "high", None),
    ],
)
async def test_thinking_is_asked_only_of_a_model_that_can(ollama, model, abilities, thinking, sent):
    await (await ollama(abilities=abilities, thinking=thinking)).prompt("go", DONE)

    assert model.requests[0].get("think") is sent


async def test_a_model_that_is_not_there_names_the_command_that_fetches_it(ollama):
    ending = await (await ollama(model="ollama/absent")).prompt("go")

    assert "`ollama pull absent`" in str(ending.error)


async def test_running_out_of_memory_is_not_retried_and_names_the_setting(ollama, model):
    body = json.dumps({"error": "model requires more system memory (9 GiB) than is available (4 GiB)"})

    ending = await (await ollama()).prompt("go", Verbatim(500, {}, body.encode()))

    assert "Set context_tokens" in str(ending.error)
    assert len(model.requests) == 1


async def test_a_prompt_that_is_too_long_is_compacted(ollama, project):
    (project / "a").write_text("a line of text\n" * 600)
    agent = await ollama()
    await agent.prompt("go", READ, DONE)

    ending = await agent.prompt("on", Refusal(400, "the input length exceeds the context length"), DONE, DONE)

    assert (ending.error, len(agent.entries(Compacted))) == (None, 1)


@pytest.mark.parametrize("then", [CUT, None, b'{"error": "the runner stopped"}\n'])
async def test_a_reply_that_breaks_off_runs_its_call_only_once(ollama, project, then):
    touch = Says(calls=[("run_command", {"command": "echo x >> made"})])

    ending = await (await ollama()).prompt("go", Broken(touch, 1, then), touch, DONE)

    assert (ending.error, (project / "made").read_text()) == (None, "x\n")


async def test_an_address_that_serves_only_chat_completions_still_works(using, model):
    ending = await (await using("ollama/large")).prompt("go", DONE)

    assert (ending.answer, model.paths) == ("Done.", ["/v1/chat/completions"])
