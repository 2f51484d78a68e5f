"""With a real `talaria serve`."""

import threading

import pytest

from talaria.frontends.chat.controller import ChatController
from tests.rig.model_server import STALL, call, delta, say
from tests.rig.resident import Served

pytestmark = pytest.mark.thorough


async def test_anothers_turn_is_shown_and_their_answer_withdraws_the_approval(
    chat, host, env, project, model
):
    model.play(call("write_file", path="a.txt", content="new\n"), say("Written elsewhere."))
    async with Served(env, project), chat() as user, ChatController(host, {}, attach=True) as other:
        await other.load_session(user.app.controller.transcript.id, str(project), ())
        turn = user.app.run_worker(other.prompt("From the phone"))
        await user.see("· attached", "From the phone", "^Y Allow once")
        user.type("Half a thought")
        await user.until(lambda: other.requests)
        other.requests[0].answer.set_result({"outcome": {"outcome": "selected", "optionId": "once"}})
        await turn.wait()
        await user.see("❯ From the phone", "Written elsewhere.", "F1 keys")
        await user.see_no("Allow this?")
        await other.set_option("mode", "plan")
        await user.see(" plan · ")
        assert user.draft == "Half a thought"


async def test_a_turn_outlives_the_chat_and_its_approval_waits_for_the_next(chat, env, project, model):
    model.play(call("write_file", path="a.txt", content="new\n"))
    async with Served(env, project):
        async with chat() as user:
            await user.send("Write")
            await user.see("^Y Allow once")
        async with chat(attaches=False) as user:
            assert "attached" not in user.text
        async with chat(continues=True) as user:
            await user.see("^Y Allow once")
            await user.press("ctrl+y")
            await user.see("❯ Write", "Nothing more.")
    assert (project / "a.txt").exists()


async def test_a_lost_link_keeps_the_text_and_comes_back_or_goes_on_alone(chat, env, project, model):
    model.play([delta(content="Begun"), STALL], say("Served again."), say("Alone."))
    async with Served(env, project) as served, chat() as user:
        await user.send("First")
        await user.see("Begun")
        await user.send("Queued one")
        user.type("Unsent")
        await user.see("Queued: Queued one", "Unsent")
        served.process.terminate()
        await user.see("was lost", "Not connected")
        await user.until(lambda: user.draft == "Queued one\nUnsent")
        async with Served(env, project):
            await user.see("Connected again.", "· attached")
            assert user.draft == "Queued one\nUnsent"
            await user.press("enter")
            await user.see("Served again.", "F1 keys")
        await user.see("Not connected")
        await user.send("Last")
        await user.see("Going on in this terminal alone.", "Served again.")
        assert user.draft == "Last"
        await user.press("enter")
        await user.see("Alone.")


async def test_a_prompt_that_arrived_before_the_link_broke_runs_once(chat, env, project, model):
    go = threading.Event()
    model.play([delta(content="Begun."), lambda: go.wait(60), *say(" One.")], say("Two."))
    async with Served(env, project), chat() as user:
        await user.send("First")
        await user.see("Begun.")
        await user.send("Second")
        await user.see("Queued: this prompt")
        user.app.controller._client._listening.cancel()
        await user.see("Connected again.", "Begun.", "Working")
        go.set()
        await user.see("Begun. One.", "❯ Second", "Two.", "F1 keys")
        assert user.draft == "Second"
        await user.press("enter")
        await user.see("had arrived before")
    assert len(model.bodies) == 2
