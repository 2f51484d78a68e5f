"""The gateway is stopped or killed at each step of a message's way, and started again."""

import json
import random
import re

import pytest

from tests.rig.chat_apps.pigeon import Loft
from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, query, thorough
from tests.rig.model_server import STALL, call, delta, say


@pytest.fixture
def loft(env):
    loft = Loft(env, "most_chars = 300\nmode = 'Auto'")
    with loft.gateway:
        yield loft


def restart(loft):
    loft.gateway.kill()
    loft.gateway.start()


@pytest.mark.thorough
def test_a_message_that_waited_behind_another_process_runs_after_a_restart(loft, model, launch):
    editor, chat = launch(), loft.chat()
    editor.open(loft.project)
    chat.ask(f"!attach {editor.session}")
    model.play([delta(content="Working"), STALL])
    turn = editor.start_prompt("a long task")
    eventually(lambda: model.bodies)
    chat.write("and then this")
    eventually(lambda: query(loft.home, "SELECT 1 FROM admissions"))

    loft.gateway.stop()
    editor.cancel()
    turn.result(PATIENCE_S)
    model.play(say("Done then."))
    loft.gateway.start()

    chat.hear("Done then.")
    assert not any("Cancelled while" in text for text in chat.settle())
    assert [body.count(b"and then this") for body in model.bodies] == [0, 1]


@pytest.mark.thorough
def test_a_reply_that_was_cut_off_goes_on_at_the_next_start(loft, model):
    chat, parts = loft.chat(), [letter * 250 for letter in "abc"]
    loft.plan("sending", "none", "kill")
    model.play(say("\n\n".join(parts)))
    chat.write("say it", id="only")
    assert loft.gateway.wait() == -9

    loft.gateway.start()
    chat.write("say it", id="only")

    assert chat.settle() == parts
    assert len(model.requests) == 1
    assert loft.log("starts")[-1]["bookmark"] == "only"


@pytest.mark.thorough
def test_a_message_that_was_stored_but_not_acknowledged_runs_once(loft, model):
    chat = loft.chat()
    loft.plan("received", "kill")
    model.otherwise = say("Answered")
    path = chat.post("the one question")
    assert loft.gateway.wait() == -9

    loft.gateway.start()
    eventually(lambda: not path.exists())

    assert chat.settle().count("Answered") == 1
    assert model.bodies[-1].count(b"the one question") == 1


@pytest.mark.thorough
def test_a_message_whose_download_was_cut_off_is_asked_for_again_and_the_next_one_runs(loft, model):
    chat = loft.chat()
    (loft.folder / "large.png.slow").touch()
    model.play(say("Next"))
    chat.write("look", ("image", "image/png", "large.png"))
    chat.write("and then")

    restart(loft)

    lost, following = chat.settle()
    assert (lost.endswith("Send it again."), following) == (True, "Next")


@pytest.mark.thorough
def test_a_message_that_was_sent_but_not_noted_is_sent_again_under_its_id(loft, model):
    chat = loft.chat()
    loft.plan("sent", "kill")
    model.play(say("Answered"))
    chat.post("ask")
    assert loft.gateway.wait() == -9

    loft.gateway.start()

    assert chat.settle() == ["Answered", "Answered"]
    assert len({message["id"] for message in chat.messages}) == len(model.requests) == 1


@pytest.mark.thorough
def test_a_turn_that_had_done_nothing_is_taken_up_and_then_the_waiting_messages(loft, model):
    chat = loft.chat()
    model.play([STALL], say("First"), say("Second"))
    chat.write("one-two")
    chat.write("three-four")
    eventually(lambda: model.bodies)

    restart(loft)

    assert chat.settle()[-2:] == ["First", "Second"]
    assert [model.bodies[-1].count(words) for words in (b"one-two", b"three-four")] == [1, 1]


@pytest.mark.thorough
def test_a_turn_that_had_run_a_command_is_not_run_again(loft, model):
    chat, effects = loft.chat(), loft.project / "effects"
    model.play(call("run_command", command="echo once >> effects"), [delta(content="Half"), STALL])
    chat.write("do it")
    eventually(lambda: len(model.bodies) == 2)

    restart(loft)

    assert "Nothing is run again unasked" in chat.settle()[-1]
    assert (effects.read_text(), len(model.bodies)) == ("once\n", 2)


@pytest.mark.thorough
def test_an_answer_from_before_a_crash_approves_nothing_after_it(loft, model):
    chat, outside = loft.chat(), loft.project.parent / "outside"
    model.play(*[call("write_file", path=str(outside), content="x")] * 2, say("Left alone"))
    chat.write("write it")
    stale = chat.approval()

    restart(loft)

    while (fresh := chat.approval()) == stale:  # the kill may have come before its sending was noted
        pass
    assert "No approval with that code" in chat.ask(f"!approve {stale}")
    chat.ask(f"!deny {fresh} not there", "Left alone")
    assert not outside.exists()


@pytest.mark.thorough
def test_a_stop_interrupts_the_turn_and_keeps_what_waits_and_what_is_owed(loft, model):
    chat, (outage,) = loft.chat(), loft.plan("sending", "down")
    model.play(say("Owed"), [STALL], say("Second"), say("Third"))
    for text in ("first", "second", "third"):
        chat.write(text)
    eventually(lambda: len(model.bodies) == 2)
    loft.gateway.said("has to wait")

    assert loft.gateway.stop() == 0
    outage.unlink()
    loft.gateway.start()

    owed, ending, _, *later = chat.settle()
    assert (owed, ending, later) == (
        "Owed",
        "The turn was interrupted. Talaria stopped.",
        ["Second", "Third"],
    )


@pytest.mark.parametrize("mishap", thorough("refuse", "bug"))
def test_a_refused_message_holds_up_no_other_and_is_tried_at_the_next_start(loft, model, mishap):
    chat = loft.chat()
    loft.plan("sending", mishap)
    model.play(say("Refused"), say("Next"))
    chat.write("one")
    assert chat.ask("two") == "Next"
    assert "1 unsent" in loft.gateway.cli("conversations").stdout
    loft.gateway.said("kept for the gateway's next start")

    restart(loft)

    assert chat.hear() == "Refused"


@pytest.mark.thorough
def test_someone_taken_off_the_list_is_owed_nothing_and_has_nothing_run(loft, model):
    bob, (outage,) = loft.chat("bob"), loft.plan("sending", "down")
    model.play(say("Owed"), [STALL])
    for text in ("first", "second", "third"):
        bob.write(text)
    eventually(lambda: len(model.bodies) == 2)
    config = loft.home / "config.toml"
    config.write_text(config.read_text().replace(", 'bob'", ""))

    restart(loft)
    outage.unlink()
    loft.chat().ask("/start")

    assert (bob.texts, len(model.bodies)) == ([], 2)
    assert query(loft.home, "SELECT 1 FROM chat_inbox WHERE body NOTNULL") == []


@pytest.mark.thorough
def test_kills_at_random_instants_lose_no_message_or_reply_and_repeat_no_effect(loft, model):
    chat, chance, kills = loft.chat(), random.Random(1), 5

    def reply(request):
        if request["messages"][-1]["role"] == "tool":
            return say(f"reply-{len(model.bodies)}.")
        return call("run_command", command=f"echo {len(model.bodies)} >> effects")

    def stored():
        return query(loft.home, "SELECT count(*) FROM entries")[0][0]

    model.otherwise = reply
    for number in range(kills):
        goal = stored() + chance.randint(0, 7)
        chat.post(f"task-{number}.")
        eventually(lambda goal=goal: stored() >= goal)
        restart(loft)
    chat.write(f"task-{kills}.")
    told = " ".join(chat.settle())

    assert re.findall(r"task-(\d+)\.", json.dumps(model.requests[-1])) == [str(n) for n in range(kills + 1)]
    replies = query(loft.home, "SELECT json_extract(body, '$.text') FROM entries WHERE kind = 'reply'")
    assert all(text in told for (text,) in replies)
    effects = (loft.project / "effects").read_text().split()
    assert len(effects) == len(set(effects))
