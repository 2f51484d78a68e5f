"""The real gateway, with a plugin's chat app."""

import base64
import json
import re

import pytest

from tests.rig.chat_apps.pigeon import TOKEN
from tests.rig.machine import eventually, query
from tests.rig.model_server import STALL, Refusal, call, delta, say

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def heard(model):
    return json.dumps([m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"])


def write(chat, name="notes"):
    return call("write_file", path=f"{chat.name}-{name}", content="one\n")


def wrote(chat, name="notes"):
    return (chat.loft.project / f"{chat.name}-{name}").exists()


def stalled(chat, model):
    model.play([delta(content="Working"), STALL])
    chat.write("a long task")
    eventually(lambda: model.bodies)


def test_each_conversation_has_a_session_until_it_asks_for_a_new_one(loft, model):
    ann, bob = loft.chat(), loft.chat("bob")
    model.play(say("A **bold** `move`"), say("two"), say("three"), say("four"))

    ann.ask("apples")
    assert ann.messages[0]["spans"] == [["A ", "plain"], ["bold", "bold"], [" ", "plain"], ["move", "code"]]
    assert bob.ask("berries") == "two"
    assert ann.ask("cherries") == "three"
    assert re.findall("apples|berries|cherries", heard(model)) == ["apples", "cherries"]

    first = ann.session
    ann.ask("!new", "new session")
    assert ann.ask("dates") == "four"
    assert "apples" not in heard(model)
    assert len({first, ann.session, bob.session}) == 3


def test_a_conversation_attaches_to_a_stored_session(loft, model):
    first, second = loft.chat(), loft.chat()
    model.play(say("noted"), say("still here"))
    first.ask("remember the walrus")

    assert first.session[:8] in second.ask("!sessions")
    assert "direct message" in second.ask("!sessions", is_direct=False)
    assert "Say which" in second.ask("!attach")
    assert "nonesuch" in second.ask("!attach nonesuch")
    second.ask(f"!attach {first.session[:8]}", "Attached to")
    assert second.ask("and now?") == "still here"

    assert "walrus" in heard(model)
    first.hear("still here")
    assert first.texts == ["noted", "Asked elsewhere: and now?", "still here"]


@pytest.mark.thorough
def test_a_conversation_goes_on_after_its_session_is_deleted(loft, model):
    chat = loft.chat()
    model.play(say("one"), say("two"))
    chat.ask("first")
    chat.settle()

    assert loft.gateway.talaria("sessions", "delete", chat.session).returncode == 0

    assert chat.ask("second") == "two"
    assert "first" not in heard(model)


def test_the_sessions_slash_commands_work_with_either_mark(loft, model):
    chat = loft.chat()
    model.play(write(chat), say("Written"))
    chat.write("write it")
    chat.ask(f"/approve@talaria_bot {chat.approval()}", "Written")

    assert "+one" in chat.ask("!diff")
    chat.ask("/undo")
    assert not wrote(chat)
    assert "!attach" in chat.ask("/help")
    chat.hear("/compact")
    assert len(model.requests) == 2


def test_only_an_admitted_user_in_that_conversation_approves_and_only_by_its_code(loft, model):
    chat, elsewhere = loft.chat(), loft.chat("bob")
    model.play(write(chat), say("Written"))
    chat.write("write it")
    code = chat.approval()
    assert "+one" in chat.texts[-1]

    chat.write(f"!approve {code}", sender="eve", sender_name="ann")
    assert elsewhere.ask(f"!approve {code}") == "No approval is waiting here."
    assert "Give the code" in chat.ask("!approve")
    assert "No approval with that code" in chat.ask(f"!approve {code[:-1]}")
    assert not wrote(chat)

    chat.ask(f"`!approve {code.upper()}`\n-- \nBob", "Written", sender="bob")
    assert wrote(chat)
    bodies = query(loft.home, "SELECT body FROM entries WHERE session = ?", chat.session)
    assert "bob in pigeon" in str(bodies)


def test_neither_a_stale_answer_nor_a_yes_approves_the_next_request(loft, model):
    chat = loft.chat()
    same = write(chat)  # with the same id too
    model.play(same, say("As you wish"), same, say("Yes what?"))
    chat.write("write it")
    stale = chat.approval()
    chat.ask(f"!deny {stale} too soon", "As you wish")
    assert "too soon" in model.results()[0]

    chat.write("now write it")
    fresh = chat.approval()
    assert "No approval with that code" in chat.ask(f"!approve {stale}")
    assert f"!approve {fresh}" in chat.ask("yes")
    chat.ask(f"!deny {fresh}", "Yes what?")

    assert not wrote(chat)


def test_always_allows_the_like_of_it(loft, model):
    chat = loft.chat()
    model.play(write(chat), write(chat, "more"), say("Both written"))
    chat.write("write them")

    chat.ask(f"!always {chat.approval()}", "Both written")

    assert wrote(chat, "more")


def test_an_approval_shows_the_command_as_it_is_and_says_what_it_hides(loft, model):
    chat = loft.chat()
    model.play(call("run_command", command=f"touch '**a**\r\x1b[2K' {TOKEN} {'x' * 9000}"))
    chat.write("run it")
    chat.approval()
    chat.ask("!stop", "ancelled")

    shown = "".join(chat.texts)
    assert re.search(r"touch '\*\*a\*\*[ -~␀-␟]+\[2K' \[masked\] x", shown)
    assert re.search(r"The last 1,\d\d\d characters are cut. What looks like a secret is masked", shown)


@pytest.mark.parametrize(
    ("first", "label", "answer", "told"),
    [("Red", "2", "2", "Blue"), ("Red", "2", "red.", "Red"), ("2", "b", "2", "2"), ("2", "b", "B", "Blue")],
)
def test_a_question_is_answered_by_label_or_by_name(loft, model, first, label, answer, told):
    chat = loft.chat()
    asking = call("ask_user", question="Which?", options=[first, "Blue"])
    model.play([delta(content="There are two."), *asking], say("Good"))

    assert chat.ask("paint it") == "There are two."
    assert f"{label}. Blue" in chat.hear()
    assert chat.ask(answer) == "Good"
    assert f"answered: {told}" in model.results()[0]


def test_a_question_is_answered_in_ones_own_words(loft, model):
    chat = loft.chat()
    model.play(call("ask_user", question="Which?", options=["Red", "Blue"]), say("Good"))
    chat.ask("paint it", "2. Blue")

    chat.ask("rather green", "Good")

    assert "rather green" in heard(model)


def test_a_question_can_still_be_answered_after_a_command(loft, model):
    chat = loft.chat()
    model.play(call("ask_user", question="Which?", options=["Red", "Blue"]), say("Good"))
    chat.ask("paint it", "2. Blue")

    chat.ask("!subagents", "no subagents")
    chat.ask("rather green", "Good")

    assert "rather green" in heard(model)
    assert b"Which?" in model.bodies[-1]


def test_stop_gets_through_to_a_busy_turn_and_drops_what_waits(loft, model):
    chat, other = loft.chat(), loft.chat()
    stalled(chat, model)
    model.play(say("not held up"), say("ready"))
    chat.write("and then this")
    chat.write("!stop", sender="eve")
    assert other.ask("meanwhile") == "not held up"
    assert chat.texts == []

    chat.ask("!stop", "ancelled")

    assert "Dropped 1 waiting message." in chat.settle()
    chat.ask("again", "ready")
    assert "and then this" not in heard(model)
    chat.settle()
    assert chat.ask("!stop") == "Nothing is running here."


def test_stop_ends_an_approval_for_good(loft, model):
    chat = loft.chat()
    model.play(write(chat))
    chat.write("write it")
    code = chat.approval()

    chat.ask("!stop", "ancelled")

    assert chat.ask(f"!approve {code}") == "No approval is waiting here."
    assert not wrote(chat)


def test_steering_reaches_the_running_turn_once(loft, model):
    chat = loft.chat()
    model.play(write(chat), say("Steered"))
    chat.write("write it")
    code = chat.approval()
    chat.write("!steer mind the gap")
    eventually(lambda: query(loft.home, "SELECT 1 FROM admissions WHERE session = ?", chat.session))

    chat.ask(f"!approve {code}", "Steered")

    assert chat.settle()[-1] == "Steered"
    assert heard(model).count("mind the gap") == 1
    assert len(model.requests) == 2


def test_messages_run_in_order_and_a_redelivered_one_runs_once(loft, model):
    chat = loft.chat()
    model.otherwise = lambda request: say(re.findall(r"word-\d", json.dumps(request))[-1])

    for number in (1, 2, 1, 3, 2):
        chat.post(f"word-{number}", id=str(number))
    chat.hear("word-3")
    chat.write("word-3", id="3")

    assert chat.settle() == ["word-1", "word-2", "word-3"]


def test_a_long_reply_is_split_and_keeps_its_order_through_rate_limits(loft, model):
    chat, lines = loft.chat(), [f"line {number:03} of the listing" for number in range(200)]
    loft.plan("sending", "none", "limit", "limit", "none", "limit")
    model.play([delta(content="```\n" + "\n".join(lines) + "\n```"), *say("")], say("after"))

    chat.post("list it")
    chat.ask("and then", "after")

    assert "\n".join(chat.texts).split("\n") == [*lines, "after"]
    assert 900 < max(map(len, chat.texts)) <= 1000
    assert {style for message in chat.messages[:-1] for _, style in message["spans"]} == {"block"}
    assert len({message["id"] for message in chat.messages}) == len(chat.messages)


def test_a_failed_turn_says_why_and_the_next_one_runs(loft, model):
    chat = loft.chat()
    model.play(Refusal(400, "the moon is wrong"), say("fine"))

    chat.ask("hello \ud83d", "the moon is wrong")

    assert chat.ask("again") == "fine"


def test_secrets_are_masked_and_the_apps_token_is_kept_from_commands(loft, model):
    chat, key = loft.chat(), "sk-" + "a1B2" * 8
    command = call("run_command", command="sh -c 'env > variables; cat variables'")
    model.play(command, say(f"Use {TOKEN.replace('-', chr(92) + '-')} or `{key}`"))
    chat.write("look around")

    assert chat.ask(f"!approve {chat.approval()}", "Use") == "Use [masked] or [masked]"

    variables = (loft.project / "variables").read_text()
    assert "PATH=" in variables
    assert TOKEN not in variables


def test_an_image_reaches_the_model_and_other_files_are_left_alone(loft, model):
    chat = loft.chat()
    (loft.folder / "dot.png").write_bytes(PNG)
    model.play(say("A dot"))

    chat.write("", ("image", "image/png", "dot.png"), ("other", "application/zip", "big.zip"))

    chat.hear("A dot")
    assert f"data:image/png;base64,{base64.b64encode(PNG).decode()}" in heard(model)
    assert "a file was left out" in chat.texts[0]
    assert "big.zip" not in loft.log("fetched")


@pytest.mark.parametrize(("size", "why"), [(None, "The file is gone"), (26 << 20, "may bring 25 MiB")])
def test_a_message_does_not_run_without_its_attachment(loft, model, size, why):
    chat = loft.chat()
    if size:
        (loft.folder / chat.name).write_bytes(bytes(size))

    chat.write("look", ("image", "image/png", chat.name))

    assert why in chat.hear("was not run")
    assert chat.session is None


def test_a_download_holds_up_no_command_and_no_other_conversation_and_keeps_its_place(loft, model):
    chat, other = loft.chat(), loft.chat()
    (loft.folder / "large.png").write_bytes(PNG)
    (slow := loft.folder / "large.png.slow").touch()
    model.play(say("Elsewhere"), say("A dot"), say("Behind it"))
    chat.write("never mind", ("image", "image/png", "large.png"))
    assert chat.ask("!stop") == "Dropped 1 waiting message."
    chat.write("look", ("image", "image/png", "large.png"))
    chat.write("and then")
    assert other.ask("meanwhile") == "Elsewhere"

    slow.unlink()

    assert chat.settle()[1:] == ["A dot", "Behind it"]
    assert re.findall("never mind|look|data:image|and then", heard(model)) == [
        "look",
        "data:image",
        "and then",
    ]


def test_a_voice_note_with_no_transcriber_says_what_to_set_up(loft, model):
    chat = loft.chat()
    (loft.folder / "note.ogg").write_bytes(b"OggS" + bytes(99))

    chat.write("", ("audio", "audio/ogg; codecs=opus", "note.ogg"))

    assert "Transcription is not set up" in chat.hear()
    assert model.bodies == []


def test_an_unpaired_sender_gets_nothing(loft, model):
    eve, sessions = loft.chat("eve-the-stranger"), query(loft.home, "SELECT id FROM sessions")

    for text in ("hello", "/start", "!help", "!sessions", "!new", "!stop", "!pair", "aaaaa-bbbbb-ccccc"):
        eve.write(text, ("image", "image/png", "bait.png"), sender_name="ann")
    eve.write("hello", sender="")
    eve.write("hello", sender="Ann")
    loft.chat().ask("/start")

    assert (eve.texts, model.bodies) == ([], [])
    assert "bait.png" not in loft.log("fetched")
    assert query(loft.home, "SELECT id FROM sessions") == sessions
    assert query(loft.home, "SELECT 1 FROM chats WHERE conversation = ?", eve.name) == []
    assert "".join(loft.gateway.lines).count("'eve-the-stranger', who is neither paired") == 1


@pytest.mark.thorough
def test_a_code_admits_one_sender_until_they_are_revoked(loft, model):
    carol, dave, code = loft.chat("carol"), loft.chat("dave"), loft.gateway.pairing_code()
    assert code not in str(query(loft.home, "SELECT * FROM chat_codes"))

    carol.ask(f"/start {code.upper()}", "You are paired", sender_name="Carol \x1b[2J")
    dave.write(code)
    users = loft.gateway.cli("users").stdout
    assert ("carol" in users, "dave" in users, "\x1b" in users) == (True, False, False)
    stalled(carol, model)
    carol.write("waits behind it")
    session, texts = carol.session, carol.texts

    assert loft.gateway.cli("revoke", "Pigeon", "carol").returncode == 0

    carol.write("still there?")
    endings = "SELECT json_extract(body, '$.reason') FROM entries WHERE session = ? AND kind = 'turn_ended'"
    assert eventually(lambda: query(loft.home, endings, session)) == [("cancelled",)]
    loft.chat().ask("/start")
    assert (carol.texts, dave.texts, len(model.bodies)) == (texts, [], 1)


@pytest.mark.thorough
def test_a_revoked_member_of_a_group_can_no_longer_approve_or_have_anything_run(loft, model):
    group = loft.chat()
    group.ask(loft.gateway.pairing_code(), "You are paired", sender="fay")
    model.play(write(group), say("As you wish"))
    group.write("write it")
    code = group.approval()
    group.write("and then this", sender="fay")

    loft.gateway.cli("revoke", "pigeon", "fay")

    group.write(f"!approve {code}", sender="fay")
    group.ask(f"!deny {code} never mind", "As you wish")
    group.settle()
    assert (wrote(group), len(model.bodies)) == (False, 2)


def test_a_subagents_approval_reaches_the_conversation(loft, model):
    chat = loft.chat()
    model.play(call("delegate", tasks=[{"goal": "Write."}]), write(chat), say("Reported"), say("All done"))
    chat.write("hand it on")

    chat.ask(f"!approve {chat.approval()}", "All done")

    assert wrote(chat)
