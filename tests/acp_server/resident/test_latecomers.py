"""A client that joins or reloads while a background subagent runs is shown each of its calls once."""

import asyncio
from dataclasses import replace

import pytest

from agent.services.sharing.shared_frontend import SharedFrontend
from agent.services.sharing.watchers import Watcher
from agent.transcript import events
from sessions.ledger.values import Text
from tests.rig.editor import PATIENCE_S
from tests.rig.host import User
from tests.rig.scripted_subagents import cast, delegates, does
from tests.rig.wire_formats import Says


class Viewer(User):
    def __init__(self):
        super().__init__()
        self.watcher = Watcher(self.make_frontend(""), lambda news: None, False, lambda: None, is_ready=True)

    def calls(self):
        shown = [each for each in self.saw(events.FromSubagent) if isinstance(each.event, events.CallShown)]
        return [(each.child.name, each.event.call.name) for each in shown]


class Gate(Viewer):
    """Holds each command at its approval."""

    def __init__(self):
        super().__init__()
        self.waiting = asyncio.Queue()

    async def approve(self, approval):
        self.waiting.put_nowait(opened := asyncio.Event())
        await opened.wait()
        return await super().approve(approval)

    async def next(self):
        return await asyncio.wait_for(self.waiting.get(), PATIENCE_S)


@pytest.fixture
async def room(host, project, model):
    """A first turn is over, and the subagent that it left running waits to run a command."""
    command = does("run_command", command="touch made")
    first_turn = [delegates({"goal": "A", "background": True}), Says("It runs.")]
    cast(model, Go=[*first_turn, command], A=[command, delegates("B")], B=[command])
    session = await host.create(
        lambda session_id: SharedFrontend(session_id).frontend, str(project), mode="ask"
    )
    shared, gate = session.frontend.listener, Gate()
    shared.bind(session)
    await shared.join(gate.watcher, replay=False)
    await shared.submit(gate.watcher, [Text(text="Go")]).result()
    return shared, gate, await gate.next()


async def test_in_a_later_turn_during_which_it_has_started_one_of_its_own(room):
    (shared, gate, held), late = room, Viewer()
    shared.submit(gate.watcher, [Text(text="More")])
    await gate.next()
    held.set()
    await gate.next()

    await shared.join(late.watcher, replay=True)

    assert [each.child.name for each in late.saw(events.SubagentStarted)] == ["agent-1", "agent-1/agent-1"]
    assert late.calls() == gate.calls()


async def test_when_it_goes_on_while_the_past_is_told(room):
    (shared, gate, held), late = room, Viewer()

    async def lag():
        if not held.is_set():
            held.set()
            await gate.next()

    late.caught_up = lag
    await shared.join(late.watcher, replay=True)

    assert late.calls() == gate.calls()
    assert (len(late.calls()), late.saw(events.SubagentEnded)) == (3, [])


async def test_when_it_has_ended_and_its_report_is_being_queued(room, monkeypatch):
    (shared, gate, held), late = room, Viewer()
    queue, joined = shared.session.journal.queue, asyncio.Event()
    admit = queue.admit

    async def slowly(prompt):
        await shared.join(late.watcher, replay=True)
        joined.set()
        return await admit(prompt)

    monkeypatch.setattr(queue, "admit", slowly)
    held.set()
    (await gate.next()).set()
    await asyncio.wait_for(joined.wait(), PATIENCE_S)

    assert [each.child.name for each in late.saw(events.SubagentEnded)] == ["agent-1/agent-1", "agent-1"]
    assert late.saw(events.SubagentEnded) == gate.saw(events.SubagentEnded)


@pytest.mark.parametrize("shows_children", [True, False])
async def test_when_a_plain_editor_reloads_it(host, project, model, monkeypatch, shows_children):
    command, gate = does("run_command", command="touch made"), Gate()
    first_turn = [delegates({"goal": "A", "background": True}), Says("It runs.")]
    cast(model, Go=first_turn, A=[command, does("read_file", path="made"), command])
    frontend = replace(gate.make_frontend(""), shows_children=shows_children)
    session = await host.create(lambda session_id: frontend, str(project), mode="ask")
    monkeypatch.setattr(session.subagents.tree, "approve", gate.approve)  # which may wait for the next turn
    await session.submit([Text(text="Go")]).result()
    held, read = await gate.next(), host.ledger.entries

    async def slowly(*args, **kwargs):
        if not held.is_set():
            held.set()
            await gate.next()
        return await read(*args, **kwargs)

    monkeypatch.setattr(host.ledger, "entries", slowly)
    gate.events.clear()
    await session.replay()
    await session.submit([Text(text="More")]).result()

    assert [name for _, name in gate.calls()] == ["run_command", "read_file", "run_command"]
    assert isinstance(gate.saw(events.SubagentEvent)[0], events.SubagentStarted)
