"""`released` holds sessions that an earlier version stored by way of LiteLLM. They are never edited."""

import json
from pathlib import Path

import pytest

from sessions.reports.export import import_session, read_export
from tests.rig.host import Driver, User
from tests.rig.wire_formats import Says


@pytest.fixture
def continued(host, env, configure, model, project):
    """The stored replies, and the request that follows them."""

    async def continued(name):
        del env["OPENAI_BASE_URL"]
        env.update(OPENAI_API_KEY="key", GEMINI_API_KEY="key", GEMINI_API_BASE=f"{model.url}beta")
        configure(f'providers.openai = {{base_url = "{model.url}", wire = "responses"}}')
        export = read_export(Path(__file__).with_name("released").joinpath(f"{name}.json").read_text("utf-8"))
        record, _ = await import_session(host.ledger, export)
        user = User()
        agent = Driver(await host.open(user.make_frontend, record.id, cwd=str(project)), user, model)

        assert (await agent.prompt("Go on", Says("Done."))).answer == "Done."
        assert user.notices() == []
        (request,) = model.requests
        return [json.loads(entry.body) for entry in export.entries if entry.kind == "reply"], request

    return continued


async def test_a_responses_session_goes_on_with_its_reasoning(continued):
    replies, request = await continued("responses")

    stored = [item for reply in replies for item in reply["extra"]["fields"]["reasoning_items"]]
    sent = [item for item in request["input"] if item["type"] == "reasoning"]
    assert [item["encrypted_content"] for item in sent] == [item["encrypted_content"] for item in stored]
    assert [item["type"] for item in request["input"]] == [
        "message",
        *("reasoning", "message", "function_call", "function_call"),
        *("function_call_output", "function_call_output"),
        *("reasoning", "message"),
        "message",
    ]


async def test_a_gemini_session_goes_on_with_its_signature_on_its_first_call(continued):
    replies, request = await continued("gemini")

    signature = replies[0]["calls"][0]["extra"]["provider_specific_fields"]["thought_signature"]
    parts = request["contents"][1]["parts"]
    assert ["functionCall" in part for part in parts] == [False, True, True]
    assert [part.get("thoughtSignature") for part in parts] == [None, signature, None]
