"""Replays real providers' replies and errors through the real clients, over loopback.

TALARIA_TEST_RECORDINGS names a folder whose index.json lists each recording and what is expected of it.
"""

import json
import os
from pathlib import Path

import pytest
import pytest_asyncio

from agent.base.errors import ModelError
from agent.host.host import Host
from agent.models.formats.base import HttpModel
from agent.transcript.conversation import well_formed_call
from agent.transcript.messages import ModelRequest, ToolMessage, UserMessage
from sessions.ledger.entries import Reply
from sessions.ledger.hash_chain import to_json
from sessions.ledger.values import Text
from tests.rig import model_server
from tests.rig.machine import environment
from tests.rig.model_server import Verbatim

FOLDER = os.environ.get("TALARIA_TEST_RECORDINGS")
RECORDINGS = json.loads(Path(FOLDER, "index.json").read_bytes()) if FOLDER else []
FAILURES = {
    "auth": "key",
    "quota": "credit",
    "rate_limit": "limited",
    "overflow": "overflow",
    "not_found": "missing",
    "bad_request": "rejected",
    "bad_tool_call": "bad_tool_call",
    "output_limit": "output_limit",
}
FIELDS = {"text", "tool_calls", "stop", "provider_stop", "usage", "signatures", "phases", "says"}
FIELDS |= {"error", "retry_helps", "retry_after_s"}
PROMPT = UserMessage((Text(text="go"),))

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not FOLDER, reason="needs a folder in TALARIA_TEST_RECORDINGS"),
]


class AnyRequest:
    """The scripted formats would reject signatures that they did not make."""

    @staticmethod
    def fault_in(request):
        return None


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_host(tmp_path_factory):
    variables = {
        "LAB_KEY": "the-secret-key",
        "AWS_BEARER_TOKEN_BEDROCK": "the-secret-key",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    async with Host(environment(tmp_path_factory.mktemp("recordings")) | variables) as host:
        yield host


@pytest.fixture
def assemblies(monkeypatch):
    """A reply does not keep the provider's word for its ending, so that is read where it is put together."""
    seen = []
    stream_reply = HttpModel.stream_reply

    def watched(self, path, body, builder, format_name):
        seen.append(builder)
        return stream_reply(self, path, body, builder, format_name)

    monkeypatch.setattr(HttpModel, "stream_reply", watched)
    return seen


async def open_model(host, recording, url):
    if recording["dialect"] == "bedrock":
        provider = "bedrock"
        table = f'base_url = "{url}"\nwire = "litellm"'
    else:
        provider = "lab"
        table = f'base_url = "{url}"\nwire = "{recording["dialect"]}"\nkey_variable = "LAB_KEY"'
    host.home.config.write_text(f"[providers.{provider}]\n{table}")

    settings = (await host.settings()).settings
    model = await host.catalogue.open(f"{provider}/{recording['model'] or 'any'}", settings, Path())
    await model.prepare(lambda notice: None)
    return model


async def ask(model, *messages):
    return [item async for item in model.stream(ModelRequest("Be brief.", (), messages))]


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda recording: recording["file"])
async def test_a_recording_gives_what_is_expected_of_it(
    recording, shared_host, model, assemblies, monkeypatch
):
    expected = recording["expected"]
    assert expected.keys() <= FIELDS
    monkeypatch.setattr(model_server, "wire_at", lambda path: AnyRequest)
    body = Path(FOLDER, recording["file"]).read_bytes()
    model.otherwise = Verbatim(recording["status"], recording["headers"], body)
    client = await open_model(shared_host, recording, model.url)

    if "error" in expected:
        with pytest.raises(ModelError) as raised:
            await ask(client, PROMPT)
        assert_error(raised.value, expected)
        return

    *deltas, reply = await ask(client, PROMPT)
    assert "".join(delta.text for delta in deltas) == expected["text"]
    assert assemblies[0].reason == (expected["provider_stop"] or "stop")
    assert_reply(reply, expected)

    await ask(client, PROMPT, *continuation(reply))
    assert_sent_back(model.requests[-1], expected)


def assert_error(error, expected):
    assert error.failure == FAILURES[expected["error"]]
    assert error.is_transient == expected["retry_helps"]
    assert error.retry_after_s == expected.get("retry_after_s")
    assert expected["says"] in str(error)


def assert_reply(reply, expected):
    assert reply.text == expected["text"]
    assert expected.get("says", "") in reply.refusal

    stop = "tool_calls" if reply.calls else {"stop": "end"}.get(reply.finish, reply.finish)
    assert stop == expected["stop"]
    for call, wanted in zip(reply.calls, expected["tool_calls"], strict=True):
        assert call.id == (wanted.get("id") or "")
        assert call.name == wanted["name"]
        assert json.loads(call.arguments or "{}") == wanted["arguments"]

    usage = expected["usage"]
    assert reply.usage.input_tokens == usage["input"]
    assert (reply.usage.cached_tokens or 0) == usage["cached"]
    # Reasoning is paid for as output, though some providers count it only in the total.
    assert reply.usage.output_tokens == max(usage["output"], usage["total"] - usage["input"])


def continuation(reply):
    """The reply as it comes back from the ledger, and what would follow it."""
    stored = Reply.model_validate_json(to_json(reply))
    calls = [call.model_copy(update={"id": call.id or f"call{n}"}) for n, call in enumerate(stored.calls)]
    results = [ToolMessage(call.id, "done") for call in calls]
    return [stored.model_copy(update={"calls": tuple(map(well_formed_call, calls))}), *(results or [PROMPT])]


def assert_sent_back(request, expected):
    sent = json.dumps(request)
    for signature in expected.get("signatures", ()):
        assert f'{signature}"' in sent
    phases = [item["phase"] for item in request.get("input", ()) if "phase" in item]
    assert phases == expected.get("phases", [])
