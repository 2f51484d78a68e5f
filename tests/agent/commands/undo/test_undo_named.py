"""`/undo turn ID`, which undo buttons send."""

from agent.transcript import events
from tests.rig.model_server import Refusal, say


def last_id(agent):
    return agent.user.saw(events.TurnUndoable)[-1].turn_id


async def write(agent, name):
    await agent.use("write_file", path=name, content=name)
    return last_id(agent)


def names_in(project):
    return sorted(path.name for path in project.iterdir())


async def test_an_undo_that_is_sent_twice_takes_back_one_turn(agent, project):
    await write(agent, "first")
    second = await write(agent, "second")

    assert "Took back" in await agent.command(f"/undo turn {second}")
    assert "already been taken back" in await agent.command(f"/undo turn {second}")
    assert names_in(project) == ["first"]
    await agent.command("/redo")
    assert names_in(project) == ["first", "second"]


async def test_an_undo_is_refused_if_a_later_turn_did_anything(agent, project):
    first = await write(agent, "first")
    await agent.prompt("a newer one", say("ok"))

    assert "`a newer one` came after it" in await agent.command(f"/undo turn {first}")
    assert "has no turn `abc`" in await agent.command("/undo turn abc")
    assert "`first`" in await agent.command(f"/diff turn {first}")
    assert names_in(project) == ["first"]


async def test_later_turns_that_did_nothing_are_not_in_the_way(agent, project):
    first = await write(agent, "first")
    await agent.command("/diff")
    await agent.prompt("refused by the provider", Refusal(400))

    assert last_id(agent) == first
    await agent.command(f"/undo turn {first}")
    assert names_in(project) == []
