"""Real sessions of every sort, made with the scripted model. Each scene returns its session's id."""

import asyncio
import base64
import io
from dataclasses import dataclass

import PIL.Image

from agent.transcript import events
from agent.transcript.frontend import ApprovalDecision
from sessions.ledger.entries import Started
from sessions.ledger.values import Image, Resource, Text
from sessions.reports.export import export_session, import_session
from tests.rig.host import User
from tests.rig.model_server import STALL, Refusal, call, calls, delta, say
from tests.rig.scripted_subagents import cast, delegates, does
from tests.rig.wire_formats import Says

PRICES = '[model_facts."openai/mock"]\ncontext_tokens = 100000\ninput_usd = 1000\noutput_usd = 5000\n'
CREW = (
    "---\ndescription: two steps\nsteps:\n- {name: one, prompt: FIRST}\n- {name: two, prompt: SECOND}\n---\n"
)


@dataclass
class Stage:
    host: object
    start: object
    project: object
    home: object
    configure: object


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def empty(stage):
    return (await stage.start()).session.id


async def reading(stage):
    stage.configure(PRICES)
    (stage.project / "a.txt").write_text("naïve\n", encoding="utf-8")
    agent = await stage.start()
    both = calls(("read_file", {"path": "a.txt"}), ("read_file", {"path": "gone.txt"}))
    await agent.prompt("Read both.", [delta(reasoning_content="Two reads."), *both], say("One is gone."))
    return agent.session.id


async def malformed(stage):
    agent = await stage.start()
    wrong = ['{"path": ', "[1, 2]", '{"limit": NaN}', '{"path": "\\ud800"}', '{"a":' * 300 + "1" + "}" * 300]
    made = calls(*(("read_file", each) for each in wrong), ("no such tool", {"x": 1}))
    await agent.prompt("go", made, say("Sorry."))
    return agent.session.id


async def rejected(stage):
    agent = await stage.start("ask")
    agent.user.choices = [ApprovalDecision("reject", "the test")]
    await agent.prompt("Write.", calls(*(("write_file", {"path": name, "content": "x"}) for name in "ab")))
    await agent.session.configure(mode="plan")
    await agent.prompt("Again.", call("write_file", path="a", content="x"), say("I may not."))
    return agent.session.id


async def cancelled(stage):
    agent = await stage.start()
    agent.model.play([delta(reasoning_content="Hm."), delta(content="Half a"), STALL])
    turn = agent.session.submit([Text(text="talk")])
    await until(lambda: agent.user.saw(events.ModelText))
    turn.cancel()
    await turn.result()
    return agent.session.id


async def steered(stage):
    agent = await stage.start("ask")

    async def steer():
        agent.session.submit([Text(text="/steer use tabs")])
        while not await agent.session.journal.lease.steering_admissions():
            await asyncio.sleep(0.005)
        return "once"

    agent.user.choices = [steer]
    await agent.prompt(
        "Write.", call("write_file", path="a.md", content="x"), say("Tabs."), say("Unchecked.")
    )
    return agent.session.id


async def left_open(stage):
    """A copy that was taken while a command ran, which is what a crash leaves too."""
    agent = await stage.start()
    await agent.prompt("Hello.", say("Hi."))
    agent.model.play(call("run_command", command="sleep 60"))
    turn = agent.session.submit([Text(text="Wait.")])
    await until(lambda: agent.entries(Started))
    copy = await export_session(stage.host.ledger, agent.session.id)
    turn.cancel()
    await turn.result()
    return (await import_session(stage.host.ledger, copy, None))[0].id


async def interrupted(stage):
    return (await stage.host.open(User().make_frontend, await left_open(stage))).id


async def undone(stage):
    agent = await stage.start()
    await agent.prompt("Kept.", say("Yes."))
    await agent.prompt("Taken back.", say("No."))
    await agent.command("/undo")
    await agent.command("/help")
    return agent.session.id


async def compacted(stage):
    agent = await stage.start()
    for number in range(4):
        await agent.prompt(f"Question {number}.", Says(f"Answer {number}. " + "long" * 1500))
    await agent.prompt("/compact", say("THE SUMMARY"))
    await agent.prompt("On.", say("Going on."))
    await agent.command("/clear")
    await agent.prompt("Anew.", say("Fresh."))
    return agent.session.id


async def refused_and_failed(stage):
    agent = await stage.start()
    await agent.prompt("Do harm.", say("No.", reason="content_filter"))
    await agent.prompt("Then this.", Refusal(401))
    return agent.session.id


async def attached(stage):
    PIL.Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "png")
    (stage.project / "shot.png").write_bytes(png.getvalue())
    agent = await stage.start()
    agent.model.play(call("read_file", path="shot.png"), say("Black."))
    image = Image(mime_type="image/png", data=base64.b64encode(png.getvalue()).decode())
    notes = Resource(uri="file:///notes.md", name="notes.md", text="Buy milk.")
    await agent.session.submit([Text(text="Look."), image, notes]).result()
    return agent.session.id


async def coded(stage):
    (stage.project / "a.txt").write_text("abc")
    agent = await stage.start()
    await agent.command("/tools on run_code")
    await agent.use("run_code", code="print(len(tools.read_file(path='a.txt')))")
    return agent.session.id


async def delegated(stage):
    stage.configure(PRICES)
    agent = await stage.start()
    again = delegates({"goal": "And more?", "child": "explore-1"})
    cast(
        agent.model,
        Lead=[delegates({"goal": "Left", "role": "explore"}, "Right"), again],
        Left=[does("read_file", path="."), Says("Empty."), Says("No more.")],
        Right=[delegates({"goal": "Deep", "role": "explore"})],
        Deep=[],
    )
    await agent.prompt("Lead")
    return agent.session.id


async def crewed(stage):
    (stage.home / "crews").mkdir(exist_ok=True)
    (stage.home / "crews" / "pair.md").write_text(CREW)
    agent = await stage.start()
    await agent.prompt("/crew pair tidy up", say("Step one."), say("All tidy."))
    return agent.session.id


SCENES = [
    empty,
    reading,
    malformed,
    rejected,
    cancelled,
    steered,
    left_open,
    interrupted,
    undone,
    compacted,
    refused_and_failed,
    attached,
    coded,
    delegated,
    crewed,
]
