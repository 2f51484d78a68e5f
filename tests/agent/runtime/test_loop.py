import asyncio
import socket

import pytest

from agent.transcript import events
from tests.rig.model_server import CUT, STALL, Refusal, call, calls, delta, finish, say


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = '{"path": "a"}', '{"path": "b"}'
READ = "read_file"
STREAMS = {
    "interleaved": [
        piece("", READ, index=0, id="x"),
        piece("", READ, index=1, id="y"),
        piece(A, index=0),
        piece(B, index=1),
    ],
    "all at index 0": [
        piece(A, READ, index=0, id="x"),
        piece(B[:4], READ, index=0, id="y"),
        piece(B[4:], index=0),
    ],
    "from index 1": [piece(A, READ, index=1, id="x"), piece(B, READ, index=2, id="y")],
    "no ids": [piece(A, READ, index=0), piece(B, READ, index=0)],
    "no index": [piece("", READ, id="x"), piece(A), piece("", READ, id="y"), piece(B)],
    "pieces by id alone": [
        piece("", READ, id="x"),
        piece("", READ, id="y"),
        piece(A, id="x"),
        piece(B, id="y"),
    ],
    "one id for both": [piece(A, READ, index=0, id="x"), piece(B, READ, index=1, id="x")],
    "name in every piece": [
        piece(A[:3], READ, index=0, id="x"),
        piece(A[3:], READ, index=0, id="x"),
        piece(B, READ, index=1, id="y"),
    ],
    "name again at the end": [
        piece(A, READ, index=0, id="x"),
        piece("", READ, index=0, id="x"),
        piece(B, READ, index=1, id="y"),
    ],
    "arguments as objects": [
        piece({"path": "a"}, READ, index=0, id="x"),
        piece({"path": "b"}, READ, index=1, id="y"),
    ],
}


@pytest.mark.parametrize("shape", STREAMS)
async def test_tool_calls_are_assembled_however_a_server_numbers_them(agent, model, project, shape):
    for name in "ab":
        (project / name).write_text(name)
    stream = [*STREAMS[shape], *finish("stop")]

    await agent.prompt("go", stream, stream, say("ok"))

    assert model.results() == ["1\ta", "1\tb"] * 2


async def test_a_stream_may_be_split_anywhere_and_hold_any_character(agent):
    data = '{"choices":[{"delta":{"content":"é\u2028😀\\ud83d"}}]}'
    raw = f": comment\r\nevent: x\r\ndata:{data}\r\n\r\n".encode()
    ending = await agent.prompt("go", [*(bytes([byte]) for byte in raw), *finish("stop")])

    assert ending.answer == "é\u2028😀\ufffd"


async def test_a_server_that_does_not_stream_is_understood(agent):
    whole = {"choices": [{"message": {"content": "All at once."}, "finish_reason": "stop"}]}
    assert (await agent.prompt("go", whole)).answer == "All at once."


async def test_reads_run_side_by_side_and_changes_in_order(agent, model, project, monkeypatch):
    both_reading, real_read = asyncio.Barrier(2), agent.session.workspace.list_folder

    async def names(folder):
        if folder != project:
            await both_reading.wait()
        return await real_read(folder)

    monkeypatch.setattr(agent.session.workspace, "list_folder", names)
    reply = calls(
        ("run_command", {"command": "sleep .1; mkdir x y; echo 1 > x/a"}),
        ("read_file", {"path": "x"}),
        ("read_file", {"path": "y"}),
        ("edit_file", {"path": "x/a", "old_text": "1", "new_text": "2"}),
        ("read_file", {"path": "x/a"}),
    )
    await agent.prompt("go", reply, say("ok"))

    assert [model.results()[index] for index in (1, 2, 4)] == ["a", "[The folder is empty.]", "1\t2"]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("read_file", '{"path": ', "not valid JSON"),
        ("read_file", "[1]", "Bad arguments"),
        ("read_file", '{"file": "a"}', "path: Field required"),
        ("read_file", '{"path": "a", "limit": -1}', "limit:"),
        ("read_file", '{"path": "a\\u0000"}', "NUL"),
        ("read_file", '{"path": "\\ud800"}', "surrogates"),
        ("run_command", '{"command": "true", "timeout_s": NaN}', "timeout_s:"),
        ("edit_file", '{"path": "a", "old_text": "x"}', "old_text and new_text"),
        ("no such tool!", "{}", "The tools are: read_file"),
        pytest.param("read_file", "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model_as_an_error(agent, model, name, arguments, message):
    ending = await agent.prompt("go", calls((name, arguments)), say("ok"))

    assert ending.reason == "end_turn"
    assert message in model.results()[0]


async def test_a_reply_cut_at_the_token_limit_runs_no_call(agent, project):
    half = piece('{"command": "touch a"}', "run_command", index=0, id="x")

    assert (await agent.prompt("go", [half, *finish("length")])).reason == "max_tokens"
    assert (await agent.prompt("on", say("ok"))).reason == "end_turn"
    assert not (project / "a").exists()


async def test_a_refused_turn_is_left_out_of_later_requests(agent, model):
    await agent.prompt("first", say("One."))
    assert (await agent.prompt("forbidden", say("No.", reason="content_filter"))).reason == "refusal"
    await agent.prompt("third", say("Three."))

    assert [message["content"] for message in model.requests[-1]["messages"][1:]] == [
        "first",
        "One.",
        "third",
    ]


async def test_a_turn_stops_at_its_limit_of_model_calls(start, home, model):
    (home / "config.toml").write_text("limits.model_calls = 3")
    model.otherwise = lambda request: call("read_file", path=".")

    assert (await (await start()).prompt("go")).reason == "max_turn_requests"
    assert len(model.requests) == 3


FAILURES = {
    "a bad key": (Refusal(401), 1, "talaria setup"),
    "too long": (Refusal(400, "exceeds the context size"), 1, "/clear"),
    "overloaded": (Refusal(503, headers={"Retry-After": "0"}), 2, "HTTP 503"),
    "a long wait": (Refusal(429, headers={"Retry-After": "3600"}), 1, "HTTP 429"),
    "cut after text": ([delta(content="Half"), CUT], 2, "dropped the connection"),
    "ended early": (
        [piece('{"command": "touch a"}', "run_command", index=0)],
        2,
        "before the reply was complete",
    ),
    "an error in the stream": ([{"error": {"message": "out of memory"}}], 2, "out of memory"),
    "not chunks": (["<html>"], 2, "not Chat Completions"),
    "empty": (finish("stop"), 2, "empty reply"),
    "silent": ([STALL], 2, "sent nothing for 0.4 s"),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_provider_failure_is_never_a_normal_end(start, configure, model, project, failure):
    configure("limits.model_retries = 1\n" + "limits.model_silence_s = 0.4" * (failure == "silent"))
    step, tries, message = FAILURES[failure]
    agent = await start()

    ending = await agent.prompt("go", *[step] * tries)

    assert (ending.reason, len(model.requests)) == ("failed", tries)
    assert message in str(ending.error)
    assert len(agent.user.saw(events.Notice)) == tries - 1
    assert (await agent.prompt("again", say("ok"))).reason == "end_turn"
    assert not (project / "a").exists()
    model.assert_only_grew()


async def test_a_server_that_is_not_running_is_named(start, env, home):
    (home / "config.toml").write_text("limits.model_retries = 0")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        env["OPENAI_BASE_URL"] = url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        ending = await (await start()).prompt("go")

    assert f"({url}) cannot be reached" in str(ending.error)


async def test_reasoning_and_signatures_go_back_only_to_the_model_that_made_them(agent, model):
    signed = piece('{"path": "."}', READ, index=0, id="x", extra_content={"signature": "s"})
    await agent.prompt("go", [delta(reasoning_content="Hm."), signed, *finish("tool_calls")], say("ok"))
    await agent.session.configure(model="openai/other")
    await agent.prompt("on", say("ok"))

    own, foreign = (request["messages"][2] for request in model.requests[1:])
    assert (own["reasoning_content"], own["tool_calls"][0]["extra_content"]) == ("Hm.", {"signature": "s"})
    assert "Hm." not in str(foreign)
    assert "signature" not in str(foreign)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (finish("insufficient_system_resource"), "insufficient_system_resource"),
        (finish("MALFORMED_FUNCTION_CALL"), "MALFORMED"),
        ([b'error: {"message": "out of memory"}\n\n', "[DONE]"], "out of memory"),
    ],
)
async def test_a_reply_that_the_server_gave_up_on_is_a_failure(start, configure, ending, cause):
    configure("limits.model_retries = 0")
    ending = await (await start()).prompt("go", [delta(content="Half a"), *ending])

    assert ending.reason == "failed"
    assert cause in str(ending.error)
