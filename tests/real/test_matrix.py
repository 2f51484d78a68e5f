"""The Matrix adapter against a real Synapse on loopback."""

import os
from pathlib import Path

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from agent.services.chats.markup import split_into_messages
from talaria.frontends.gateway.adapters import matrix
from tests.real.support.homeserver import Account, run_synapse
from tests.rig.chat_apps.gateway import Gateway
from tests.rig.listener import Listener, approve_across_a_restart, wait_until_listening
from tests.rig.machine import eventually, require


@pytest.fixture(scope="module")
def python():
    path = Path(os.environ.get("TALARIA_TEST_COMPONENTS", ""), "synapse/bin/python")
    return require(path.exists() and path, "synapse in TALARIA_TEST_COMPONENTS")


@pytest.fixture(scope="module")
def synapse(python, tmp_path_factory):
    with run_synapse(python, tmp_path_factory.mktemp("synapse")) as client:
        yield client


@pytest.fixture
def bot(synapse):
    return Account(synapse, "bot")


@pytest.fixture
def ann(synapse):
    return Account(synapse, "ann")


@pytest.fixture
def eve(synapse):
    return Account(synapse, "eve")


@pytest.fixture
def room(ann, bot):
    bot.join(room := ann.create_room(bot))
    return room


@pytest.fixture
def listener(synapse, bot, ann):
    return Listener(matrix.make, {"server": str(synapse.base_url)}, bot.token, [ann.id])


def first_with(text, reader, bot, room):
    return eventually(lambda: next((m["body"] for m in reader.said_by(bot, room) if text in m["body"]), ""))


def test_a_listed_user_approves_and_a_stranger_gets_nothing_until_paired(
    env, model, project, synapse, bot, ann, eve
):
    config = f"[gateway.matrix]\nfolder = '{project}'\nmode = 'ask'\nallow = ['{ann.id}']\n"
    config += f"server = '{synapse.base_url}'\n"
    bot.join(shared := eve.create_room(bot))
    with Gateway(env | {"TALARIA_MATRIX_TOKEN": bot.token}, config) as gateway:
        wait_until_listening(gateway)
        eve.say(shared, "Hello")
        invited = eve.create_room(bot)
        gateway.said("who is neither paired")
        gateway.said("An invitation from")
        room = ann.create_room(bot)
        approve_across_a_restart(
            gateway, model, project, lambda text: ann.say(room, text), lambda t: first_with(t, ann, bot, room)
        )
        assert (eve.said_by(bot, shared), eve.membership_of(bot, invited)) == ([], "invite")

        eve.say(invited, gateway.pairing_code())
        assert first_with("You are paired", eve, bot, invited)

    assert sum("It is logged." in message["body"] for message in ann.said_by(bot, room)) == 1
    assert not any(
        bot.token.encode() in path.read_bytes() for path in gateway.home.rglob("*") if path.is_file()
    )


def test_it_catches_up_over_a_gap_but_runs_nothing_from_before_its_first_start(listener, ann, bot, room):
    ann.say(room, "old")
    ann.say(ann.create_room(bot), "old, in a room not yet joined")
    with listener:
        listener.fails_on = "0"
        ann.say(room, "0")
        with pytest.raises(RuntimeError):
            listener.next()
    listener.fails_on = None
    for number in range(1, 120):
        ann.say(room, str(number))

    with listener:
        assert [listener.next().text for _ in range(120)] == list(map(str, range(120)))


def test_a_new_room_is_read_from_the_invitation_on(listener, ann, bot):
    with listener:
        room = ann.create_room()
    ann.say(room, "a note to myself")
    ann.call("POST", f"rooms/{room}/invite", {"user_id": bot.id})
    ann.say(room, "for the bot")

    with listener:
        heard = listener.next()

    assert (heard.text, heard.sender, heard.conversation, heard.is_direct) == (
        "for the bot",
        ann.id,
        room,
        True,
    )


def test_edits_notices_nonsense_and_its_own_messages_do_not_run(listener, ann, bot, room):
    with listener:
        first = ann.say(room, "first")
        ann.say(room, "* edited", **{"m.relates_to": {"rel_type": "m.replace", "event_id": first}})
        ann.say(room, "notice", msgtype="m.notice")
        ann.say(room, "nonsense", msgtype="m.dance", **{"m.relates_to": [], "formatted_body": 1})
        listener.send(room, "!approve abcde")
        reply = {"m.relates_to": {"m.in_reply_to": {"event_id": first}}}
        ann.say(room, f"> <{bot.id}> Send\n> !approve abcde\n\nWhy?", **reply)

        assert [listener.next().text, listener.next().text] == ["first", "Why?"]


def test_in_a_group_it_hears_only_what_mentions_it_even_if_the_others_have_left(listener, ann, bot, eve):
    bot.call("PUT", f"profile/{bot.id}/displayname", {"displayname": "Talaria"})
    room = ann.create_room(bot, eve)
    bot.join(room)
    eve.join(room)
    with listener:
        ann.say(room, "Talaria is slow", **{"m.mentions": {}})
        ann.say(room, "Talaria: !stop", **{"m.mentions": {"user_ids": [bot.id]}})
        heard = listener.next()
        assert (heard.text, heard.is_direct) == ("!stop", False)
    ann.say(room, "Goodbye, Eve")
    eve.call("POST", f"rooms/{room}/leave", {})
    ann.say(room, "Now we are alone")

    with listener:
        while (later := listener.next()).id == heard.id:  # if it was stopped before it had marked its place
            pass

    assert (later.text, later.is_direct) == ("Now we are alone", True)


def test_a_reply_is_literal_pings_nobody_and_is_sent_once(listener, ann, bot, room):
    levels = ann.call("GET", f"rooms/{room}/state/m.room.power_levels")
    ann.call("PUT", f"rooms/{room}/state/m.room.power_levels", levels | {"notifications": {"room": 0}})
    text = f"@room {ann.id} <a href='https://matrix.to/#/{ann.id}'>you</a>\0"
    for _ in range(2):
        listener.send(room, text, Span("<b>\ud800", "block"), key="a/b c")

    (sent,) = ann.said_by(bot, room)
    assert sent["body"] == f"{text}<b>\ufffd"
    assert "<a" not in sent["formatted_body"]
    unread = ann.call("GET", "sync")["rooms"]["join"][room]["unread_notifications"]
    assert unread == {"notification_count": 1, "highlight_count": 0}


def test_a_long_reply_is_split_into_events_that_the_server_takes(listener, ann, bot, room):
    text = '😀<"' * 9_000
    for number, part in enumerate(parts := split_into_messages([Span(text, "block")], listener.adapter.fits)):
        listener.send(room, *part, key=str(number))

    assert len(parts) > 1
    assert "".join(message["body"] for message in ann.said_by(bot, room)) == text


def test_media_comes_in_within_its_limit_and_speech_goes_out(listener, ann, bot, room):
    with listener:
        ann.say(room, "What is it?", msgtype="m.image", filename="a.png", url=ann.upload(b"\x89PNG"))
        lie = {"mimetype": "audio/ogg", "size": 1}
        ann.say(room, "voice.ogg", msgtype="m.audio", info=lie, url=ann.upload(b"x" * 10_001))
        ann.say(room, "a.png", msgtype="m.image", url="mxc://../config")
        heard = [listener.next() for _ in range(3)]
    listener.send(room, speech=b"OggS")

    assert [(m.text, m.attachments[0].kind) for m in heard[:2]] == [("What is it?", "image"), ("", "audio")]
    assert listener.files[0] == b"\x89PNG"
    assert "over the limit" in str(listener.files[1])
    assert "not kept on a Matrix server" in str(listener.files[2])
    (note,) = ann.said_by(bot, room)
    assert (
        ann.call("GET", f"/_matrix/client/v1/media/download/{note['url'].removeprefix('mxc://')}") == b"OggS"
    )


def test_an_encrypted_room_is_told_so_once_and_gets_no_reply(listener, ann, bot, room):
    with listener:
        encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        bot.join(sealed := ann.create_room(bot, initial_state=[encryption]))
        for _ in range(2):
            ann.say(sealed, "", "m.room.encrypted", ciphertext="AAAA")
        listener.warned("encrypted room")
        first_with("encrypted room", ann, bot, sealed)
        ann.say(room, "in the clear")
        assert listener.next().text == "in the clear"

    with pytest.raises(ChatError, match="encrypted room"):
        listener.send(sealed, "a secret")
    assert len(ann.said_by(bot, sealed)) == 1


def test_a_lost_room_and_a_refused_token_are_final(listener, ann, bot, room):
    ann.call("POST", f"rooms/{room}/kick", {"user_id": bot.id})
    with pytest.raises(ChatError, match="M_FORBIDDEN"):
        listener.send(room, "Hello")

    bot.call("POST", "logout", {})
    with listener, pytest.raises(ChatError, match=r"refuses the access token.*gateway secret matrix"):
        listener.next()


def test_a_rate_limit_says_how_long_to_wait_and_an_outage_passes(python, tmp_path):
    with run_synapse(python, tmp_path, rc_message={"per_second": 0.001, "burst_count": 3}) as client:
        room = (bot := Account(client, "bot")).create_room()
        listener = Listener(matrix.make, {"server": str(client.base_url)}, bot.token)
        with pytest.raises(TryLaterError, match="limits the rate") as caught:
            [listener.send(room, "Hello", key=str(number)) for number in range(5)]
        assert caught.value.after_s > 60

    with pytest.raises(TryLaterError, match="cannot be reached"):
        listener.send(room, "Hello")
