"""One conversation and one set of faults, with the same outcome on every wire."""

import asyncio
import base64
import io
import itertools
import json
import re

import pytest
import pytest_asyncio
from PIL import Image as Pillow

from agent.host.host import Host
from agent.transcript import events
from sessions.ledger.entries import Compacted
from sessions.ledger.values import Image, Text
from tests.rig.host import Driver, User
from tests.rig.machine import environment, eventually, thorough
from tests.rig.model_server import CUT, STALL, Broken, Refusal
from tests.rig.wire_formats import Says

pytestmark = pytest.mark.asyncio(loop_scope="module")

WIRES = {
    "chat": ("lab/own", 'providers.lab = {{base_url = "{url}", key_variable = "LAB_KEY"}}'),
    "messages": ("anthropic/claude-sonnet-5-5", 'providers.anthropic.base_url = "{url}"'),
    "responses": ("openai/responses/gpt-5.5", 'providers.openai.base_url = "{url}"'),
    "gemini": ("gemini/gemini-pro-latest", 'providers.gemini.base_url = "{url}beta"'),
    "responses by litellm": (
        "litellm/openai/responses/gpt-5.5",
        'providers.litellm = {{base_url = "{url}", wire = "litellm", key_variable = "LAB_KEY"}}',
    ),
    "gemini by litellm": (
        "gemini/gemini-3-pro-preview",
        'providers.gemini = {{base_url = "{url}", wire = "litellm"}}',
    ),
    "azure": (
        "azure/gpt-5.1",
        'providers.azure = {{base_url = "{url}", wire = "litellm", key_variable = "LAB_KEY"}}',
    ),
    "messages by litellm": (
        "litellm/anthropic/claude-sonnet-5-5",
        'providers.litellm = {{base_url = "{url}/messages", wire = "litellm", key_variable = "LAB_KEY"}}',
    ),
}
NATIVE = ("chat", "messages", "responses", "gemini")
READ = Says("Let me look.", "Which file?", [("read_file", {"path": "a"}), ("read_file", {"path": "b"})])
TOUCH = Says("Now I will make that file.", calls=[("run_command", {"command": "echo x >> made"})])
DONE = Says("Both hold one letter each, as it turns out.", "That is all.")


@pytest.fixture(
    scope="module",
    params=[*NATIVE, *thorough(*(name for name in WIRES if name not in NATIVE))],
)
def wire(request):
    return request.param


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_host(tmp_path_factory):
    """Shared, since LiteLLM takes seconds to start."""
    keys = dict.fromkeys(
        ("LAB_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "the-secret-key"
    )
    async with Host(environment(tmp_path_factory.mktemp("wire")) | keys) as host:
        yield host


@pytest_asyncio.fixture(loop_scope="module")
async def start(wire, shared_host, model, project):
    name, provider = WIRES[wire]
    model.key = "the-secret-key"
    for letter in "ab":
        (project / letter).write_text(letter)

    async def start(settings="", session=None):
        text = f"{provider.format(url=model.url)}\nlimits.model_backoff_s = 0.001\n{settings}"
        shared_host.home.config.write_text(text)
        user = User()
        if session:
            await shared_host.close(session)
            return Driver(await shared_host.open(user.make_frontend, session), user, model)
        return Driver(
            await shared_host.create(user.make_frontend, str(project), mode="full", model=name), user, model
        )

    yield start
    await asyncio.gather(*map(shared_host.close, list(shared_host.sessions)))


def story(user):
    """What the user saw, with the pieces of a speech joined."""
    told = []
    for event in user.events:
        if isinstance(event, events.ModelText | events.ModelThought):
            kind = type(event).__name__
            before = told.pop()[1] if told and told[-1][0] == kind else ""
            told.append((kind, before + event.text))
        elif isinstance(event, events.CallShown):
            told.append(("call", event.card.title))
    return told


async def test_a_conversation_gives_the_same_events(start):
    agent = await start()

    ending = await agent.prompt("What do a and b hold?", READ, DONE)

    assert (ending.reason, ending.error) == ("end_turn", None)
    assert story(agent.user) == [
        ("ModelThought", "Which file?"),
        ("ModelText", "Let me look."),
        ("call", "Read a"),
        ("call", "Read b"),
        ("ModelThought", "That is all."),
        ("ModelText", DONE.text),
    ]
    assert sorted(event.result.text for event in agent.user.saw(events.CallEnded)) == ["1\ta", "1\tb"]
    usage, sent = ending.usage, sum(len(body) // 4 for body in agent.model.bodies)
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (sent, 128, 40)


async def test_reasoning_goes_back_to_its_model_after_a_restart_and_to_no_other(start, model, wire):
    agent = await start()
    await agent.prompt("go", READ, DONE)
    agent = await start(session=agent.session.id)

    assert (await agent.prompt("on", DONE)).error is None
    await agent.session.configure(model=f"{agent.session.options.model}-other")
    assert (await agent.prompt("and on", DONE)).error is None

    own, foreign = (body.decode() for body in model.bodies[-2:])
    mark = {
        "chat": "Which file?",
        "azure": "Which file?",
        "responses": '"encrypted_content"',
        "gemini": signature_of(own),
    }.get(format_of(wire))
    mark = mark or '"signature"'
    assert (mark in own, mark in foreign, "Which file?" in foreign) == (True, False, False)


def format_of(wire):
    return wire.removesuffix(" by litellm")


def signature_of(body):
    signature = body.partition('"thoughtSignature":')[2].split('"')[1:2]
    return signature[0] if signature and b"skip" not in base64.b64decode(signature[0]) else "no signature"


async def test_each_request_extends_the_last_and_asks_for_the_cache(start, model, wire):
    agent = await start()
    await agent.prompt("go", READ, DONE)
    await agent.session.configure(mode="auto")
    agent = await start(session=agent.session.id)
    await agent.prompt("on", READ, DONE)

    if wire in NATIVE:
        model.assert_only_grew()
    else:  # LiteLLM orders the fields, and moves a breakpoint along
        key = {"responses": "input", "gemini": "contents"}.get(format_of(wire), "messages")
        lists = [
            json.loads(re.sub(rb', ?"cache_control": ?\{.*?\}', b"", body))[key] for body in model.bodies
        ]
        assert all(after[: len(before)] == before for before, after in itertools.pairwise(lists))
    if "messages" in wire:
        assert model.bodies[-1].count(b'"cache_control"') == 2
    if wire == "responses":
        assert model.requests[-1]["input"][2]["phase"] == "commentary"
        assert (model.requests[-1]["prompt_cache_key"], model.requests[-1]["store"]) == (
            agent.session.id,
            False,
        )


FAULTS = {
    "429": Refusal(429, headers={"Retry-After": "0"}),
    "500": Refusal(500),
    "dropped at once": Broken(TOUCH, 0, CUT),
    "dropped in the text": Broken(TOUCH, 5, CUT),
    "ended in the text": Broken(TOUCH, 5),
    "ended in the call": Broken(TOUCH, -4),
    "garbled": Broken(TOUCH, 5, "{<html>"),
    "given up": Says(TOUCH.text, calls=TOUCH.calls, reason="malformed_function_call"),
    "empty": Says(),
    "stalled": Broken(TOUCH, 5, STALL),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_after_a_fault_nothing_is_shown_or_run_twice(start, project, fault):
    agent = await start("limits.model_idle_s = 0.5" * (fault == "stalled"))

    ending = await agent.prompt("go", FAULTS[fault], TOUCH, DONE)

    assert (ending.reason, ending.error, len(agent.model.bodies)) == ("end_turn", None, 3)
    assert (agent.user.text(), (project / "made").read_text()) == (TOUCH.text + DONE.text, "x\n")
    assert sum(title.startswith("Retrying") for title in agent.user.notices()) == 1
    again = await start(session=agent.session.id)
    await again.session.replay()
    assert again.user.text() == agent.user.text()


async def test_a_wait_that_the_provider_asks_for_is_kept_and_can_be_cancelled(start, model):
    agent = await start()
    model.play(Refusal(429, headers={"Retry-After": "100"}))
    turn = agent.session.submit([Text(text="go")])
    await asyncio.to_thread(eventually, lambda: "Retrying in 100 s (1 of 8)" in agent.user.notices())
    turn.cancel()

    assert ((await turn.result()).reason, len(model.bodies)) == ("cancelled", 1)


async def test_a_bad_key_is_named_and_not_shown(start, model):
    agent, model.key = await start(), "another"

    error = str((await agent.prompt("go")).error)

    assert ("HTTP 401" in error, "talaria setup" in error, "the-secret-key" in error) == (True, True, False)


async def test_a_reply_at_its_token_limit_runs_no_call(start, project):
    agent = await start()

    assert (await agent.prompt("go", Says("Hm", calls=TOUCH.calls, reason="length"))).reason == "max_tokens"
    assert (await agent.prompt("on", DONE)).reason == "end_turn"
    assert not (project / "made").exists()


async def test_an_overflow_is_compacted_and_tried_again(start, model, project):
    agent, model.window = await start(), 9_000
    (project / "a").write_text("a line of text\n" * 600)

    ending = await agent.prompt("go", *[READ, TOUCH] * 4, DONE)

    assert (ending.reason, ending.error) == ("end_turn", None)
    assert "too long" in agent.entries(Compacted)[0].reason
    assert sum(len(body) // 4 > model.window for body in model.bodies) == 1, "the error names the window"


async def test_images_arrive_scaled_from_a_prompt_and_from_a_file(start, model, project):
    agent = await start()
    Pillow.new("RGB", (4_000, 1_000), "red").save(project / "wide.png")
    Pillow.new("RGB", (10, 10), "blue").save(project / "small.bmp")
    data = base64.b64encode((project / "wide.png").read_bytes()).decode()
    model.play(Says(calls=[("read_file", {"path": "small.bmp"})]), DONE)

    ending = await agent.session.submit([Text(text="See"), Image(mime_type="image/jpeg", data=data)]).result()

    sent = re.findall(r"iVBOR[\w+/=]+", model.bodies[-1].decode())
    sizes = [Pillow.open(io.BytesIO(base64.b64decode(each))).size for each in sent]
    assert (ending.error, sizes) in [(None, [size, (10, 10)]) for size in ((1_568, 392), (2_048, 512))]
    assert b"image/jpeg" not in model.bodies[-1]


async def test_the_thinking_level_and_the_output_limit_reach_the_provider(start, model, wire):
    agent = await start(f'model_facts."{WIRES[wire][0]}".output_tokens = 4_321')
    await agent.session.configure(thinking="low")
    await agent.prompt("go", DONE)

    field = {"chat": "reasoning_effort", "azure": "reasoning_effort", "gemini": "thinkingLevel"}.get(
        format_of(wire), "effort"
    )
    assert re.search(f'"{field}": ?"low"', model.bodies[0].decode())
    assert re.search(rb'okens": ?4321', model.bodies[0])
