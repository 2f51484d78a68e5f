import itertools

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from tests.rig.chat_apps.platforms import running, until
from tests.rig.chat_apps.telegram_api import GROUP, TelegramApi


@pytest.fixture
async def bot():
    async with running(TelegramApi) as bot:
        yield bot


async def test_in_a_group_a_reply_to_the_bot_and_a_command_for_it_are_heard(bot):
    telegram = bot.platform
    await telegram.write("/stop@other_bot", group=True)
    await telegram.write("@talaria_bot2 hello", group=True)
    await telegram.write(
        "anonymous", group=True, mention=True, sender_chat={"id": GROUP, "type": "supergroup"}
    )
    await telegram.write("/stop@talaria_bot now", group=True)
    await telegram.write("😀 @Talaria_Bot look", group=True)
    await telegram.write("a reply", group=True, reply_to_message=telegram.from_bot(), message_thread_id=3)
    await bot.start()
    await bot.heard("a reply")
    assert bot.texts == ["/stop now", "😀  look", "a reply"]
    assert {each.conversation for each in bot.received} == {str(GROUP)}


async def test_a_topic_is_a_conversation_of_its_own(bot):
    start = bot.platform.from_bot(forum_topic_created={"name": "Bugs", "icon_color": 0})
    topic = {"group": True, "is_topic_message": True, "message_thread_id": 9, "reply_to_message": start}
    await bot.platform.write("among themselves", **topic)
    await bot.platform.write("hello", mention=True, **topic)
    await bot.start()
    conversation = (await bot.heard("hello")).conversation
    assert bot.texts == ["hello"]
    assert (await bot.say("hi", to=conversation)).place == (str(GROUP), "9")
    assert (await bot.say(speech=b"OggS", to=conversation)).place == (str(GROUP), "9")


async def test_a_link_keeps_its_address_and_a_forwarded_message_is_no_command(bot):
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://example.com/"}
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
    await bot.platform.write("😀 this one", entities=[link])
    await bot.platform.write("/undo", forward_origin=origin)
    await bot.start()
    await bot.heard("Forwarded:\n/undo")
    assert bot.texts[0] == "😀 this (https://example.com/) one"


async def test_a_quotation_is_no_command_and_a_forwarded_voice_note_says_so(bot):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}
    await bot.platform.write("", file=("audio/ogg", b"words", 5), forward_origin=origin)
    await bot.platform.write(
        "!approve abcde\nWhy?", entities=[{"type": "blockquote", "offset": 0, "length": 14}]
    )
    await bot.start()
    await bot.heard("> !approve abcde\nWhy?")
    assert bot.texts[0] == "Forwarded:"


async def test_a_message_that_the_library_cannot_read_holds_up_no_other(bot):
    await bot.platform.write("", sender=bot.platform.stranger, poll={"id": "of a later version"})
    await bot.platform.write("next")
    await bot.start()
    await bot.heard("next")
    assert ["cannot read" in each for each in bot.warnings] == [True]


async def test_a_file_that_is_too_big_for_a_bot_says_so(bot):
    await bot.platform.write("look", file=("image/png", b"", 21 << 20))
    await bot.start()
    with pytest.raises(ChatError, match="too big"):
        await (await bot.heard("look")).attachments[0].fetch(25 << 20)


async def test_a_groups_topics_share_its_messages_a_minute(bot, monkeypatch):
    monkeypatch.setattr("talaria.frontends.gateway.adapters.telegram._MAX_GROUP_MESSAGES", 2)
    for topic in ("", "/9"):
        await bot.say("hello", to=f"{GROUP}{topic}")
    with pytest.raises(TryLaterError, match="a minute") as limited:
        await bot.say("too many", to=str(GROUP))
    assert 0 < limited.value.after_s <= 60
    assert len(bot.platform.posted) == 2


async def test_updates_are_heard_after_their_numbers_have_started_anew(bot, monkeypatch):
    monkeypatch.setattr("talaria.frontends.gateway.adapters.telegram._POLL_S", 0)
    await bot.platform.write("before")
    bot.begin()
    await bot.heard("before")
    await until(lambda: not bot.platform.updates and bot.platform.offset == 0)
    bot.platform.update_ids = itertools.count(5)
    await bot.platform.write("after")
    await bot.heard("after")
    assert bot.texts == ["before", "after"]


async def test_only_what_telegram_would_link_becomes_code(bot):
    posted = await bot.say("a@b.org, /etc/passwd, and/or 1 / 2, /undo ", Span("@al", "bold"), "ice")
    assert posted.styled == (("code", "/undo"), ("code", "@alice"))


@pytest.mark.parametrize(
    ("conflict", "error", "words"),
    [
        ("terminated by other getUpdates request", TryLaterError, "Another program"),
        ("can't use getUpdates method while webhook is active", ChatError, "has a webhook"),
    ],
)
async def test_another_reader_of_the_updates_is_reported(bot, conflict, error, words):
    bot.platform.conflict = conflict
    with pytest.raises(error, match=words):
        await bot.start()
