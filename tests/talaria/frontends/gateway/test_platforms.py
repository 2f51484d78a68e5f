"""What holds for Telegram, Discord and Slack alike. Each runs its real library against a stand-in."""

import asyncio
import io
import traceback

import pytest
from aiohttp import web
from PIL import Image

from agent.config.tables.gateway import token_variable
from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from agent.services.chats.markup import split_into_messages
from tests.rig.chat_apps.discord_api import DiscordApi
from tests.rig.chat_apps.gateway import Gateway
from tests.rig.chat_apps.platforms import running, until
from tests.rig.chat_apps.slack_api import SlackApi
from tests.rig.chat_apps.telegram_api import TelegramApi
from tests.rig.model_server import call, say

TRICKY = (
    "@everyone @here <!channel> <@U11> <@11> <@&5> <#50> @alice /undo 😀 *a* _b_ __init__.py ~~c~~ "
    "||d|| `e` \\* [f](https://example.com/a_b_c) <b>&amp;</b> :smile: <t:1:R>"
    "\n# g\n> h\n- i\n-# j\n7. k\n```l```"
)


@pytest.fixture(params=[TelegramApi, DiscordApi, SlackApi], ids=lambda kind: kind.name)
async def bot(request):
    async with running(request.param) as bot:
        yield bot


@pytest.fixture
def platform(bot):
    return bot.platform


async def test_people_are_heard_in_order_and_in_a_group_only_when_they_name_the_bot(bot, platform):
    await bot.start()
    await platform.write("direct")
    await bot.say("its own")
    await platform.write("a bot's", sender=platform.stranger, bot=True)
    await platform.write("among themselves", group=True)
    await platform.write("😀 named", group=True, mention=True)
    await bot.heard("😀 named")
    direct, named = bot.received
    assert (direct.sender, direct.conversation, direct.is_direct) == (platform.alice, platform.direct, True)
    assert (named.sender, named.is_direct) == (platform.alice, False)
    assert direct.conversation != named.conversation


async def test_a_message_that_was_not_stored_comes_again_as_do_those_written_meanwhile(bot, platform):
    await bot.start()
    await platform.write("stored")
    await bot.heard("stored")
    bot.fault = OSError("The disk is full.")
    await platform.write("not stored")
    with pytest.raises(OSError, match="disk is full"):
        await bot.ended()
    await bot.stop()
    await platform.write("meanwhile")
    bot.remake()
    await bot.start()
    await platform.write("afterwards")
    await bot.heard("afterwards")
    assert bot.texts.count("stored") == 1
    assert [*{each.id: each.text for each in bot.received}.values()] == [
        "stored",
        "not stored",
        "meanwhile",
        "afterwards",
    ]
    assert {(each.conversation, each.is_direct) for each in bot.received} == {(platform.direct, True)}


async def test_files_are_downloaded_only_on_demand_and_within_the_limit(bot, platform):
    await bot.start()
    elsewhere = web.Response(status=302, headers={"Location": f"{platform.url}/elsewhere"})
    await platform.write("", file=("image/jpeg", b"picture", 7))
    await platform.write("", file=("audio/ogg", b"words", 5))
    await platform.write("", file=("audio/ogg", b"more than it says", 1))
    await platform.write("", file=("audio/ogg", elsewhere, 1))
    await platform.write("last", file=("application/pdf", b"paper", 5))
    await bot.heard("last")
    image, voice, understated, moved, paper = (each.attachments[0] for each in bot.received)
    assert [each.kind for each in (image, voice, paper)] == ["image", "audio", "other"]
    with pytest.raises(ChatError, match="over the limit"):
        await image.fetch(6)
    assert platform.downloads == []
    assert [await image.fetch(7), await voice.fetch(7)] == [b"picture", b"words"]
    with pytest.raises(ChatError, match="over the limit"):
        await understated.fetch(7)
    with pytest.raises(ChatError, match="HTTP 302"):
        await moved.fetch(7)


@pytest.mark.parametrize("style", ["plain", "bold", "code", "block"])
async def test_text_stays_literal_and_pings_nobody(bot, style):
    posted = await bot.say(Span(TRICKY, style))
    assert (posted.text.replace("\u200b", ""), posted.live) == (TRICKY, ())


async def test_styles_land_on_their_words_and_a_lone_surrogate_is_replaced(bot):
    styled = (("bold", "😀 done"), ("code", "a_b"), ("block", "sh\n  x * y"))
    bold, code, block = (Span(text, style) for style, text in styled)
    posted = await bot.say("😀\ud800 ", bold, " in ", code, "\n", block)
    assert (posted.text, posted.styled) == ("😀\ufffd 😀 done in a_b\nsh\n  x * y", styled)


@pytest.mark.parametrize(
    "spans",
    [
        [Span("😀" * 2100)],
        [Span("<*&" * 1400)],
        [Span("x" * 4200, "block")],
        [Span("a", "code"), Span("@bb,")] * 300,
    ],
    ids=["wide", "escaped", "block", "styled"],
)
async def test_what_is_said_to_fit_is_taken_whole(bot, platform, spans):
    for number, part in enumerate(split_into_messages(spans, bot.adapter.fits)):
        await bot.say(*part, key=str(number))
    assert len(platform.posted) > 1
    assert "".join(each.text for each in platform.posted) == "".join(span.text for span in spans)
    assert not any(each.live for each in platform.posted)


async def test_speech_goes_out_as_a_file(bot):
    assert (await bot.say(speech=b"OggS\xff")).speech == b"OggS\xff"


async def test_what_may_pass_is_told_from_what_will_not(bot, platform):
    platform.failures += [429, 503, 403]
    with pytest.raises(TryLaterError, match="limits the rate") as limited:
        await bot.say("hello")
    assert limited.value.after_s == platform.retry_after_s
    with pytest.raises(TryLaterError):
        await bot.say("hello")
    with pytest.raises(ChatError, match="refuses"):
        await bot.say("hello")
    assert platform.posted == []
    await platform.stop()
    for attempt in (bot.start, lambda: bot.say("hello")):
        with pytest.raises(TryLaterError, match="out of reach"):
            await attempt()


async def test_a_refused_token_is_named_but_not_shown(bot, platform, caplog):
    bot.remake(platform.wrong_secret)
    for attempt in (bot.start, lambda: bot.say("hello")):
        with pytest.raises(ChatError, match=f"token.*talaria gateway secret {platform.name}") as refused:
            await attempt()
        assert "wrong-one" not in "".join(traceback.format_exception(refused.value)) + caplog.text


async def test_bad_settings_are_refused_at_the_start(bot):
    with pytest.raises(ChatError, match="Its secret is"):
        bot.remake("not a\ntoken")
    with pytest.raises(ChatError, match=r"server: .*https://"):
        bot.remake(server="http://example.invalid")
    with pytest.raises(ChatError, match="token: Extra") as misplaced:
        bot.remake(token="misplaced")
    assert "misplaced" not in str(misplaced.value)


@pytest.mark.thorough
async def test_through_the_gateway_a_listed_user_prompts_and_approves_and_a_stranger_gets_nothing(
    platform, env, home, project, model
):
    config = f"""[gateway.{platform.name}]
        folder = '{project}'
        allow = ['{platform.alice}']
        mode = 'ask'
        server = '{platform.url}'"""
    gateway = Gateway(env | {token_variable(platform.name): platform.secret}, config)
    model.play(call("write_file", path="note.txt", content="hello\n"), say("It is **written**, @everyone."))
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "JPEG")
    photo = ("image/jpeg", picture.getvalue(), picture.tell())
    platform.failures, platform.retry_after_s = [429], 1
    await asyncio.to_thread(gateway.start)
    try:
        await until(lambda: platform.sockets)
        await platform.write("Let me in", sender=platform.stranger, file=photo)
        await platform.write("Write a note", file=photo)
        approval = await platform.saw("!approve")
        answer = next(text for _, text in approval.styled if text.startswith("!approve"))
        await platform.write(answer, sender=platform.stranger)
        await platform.write("!help")
        await platform.saw("A command begins with")
        assert not (project / "note.txt").exists()
        await platform.write(answer)
        reply = await platform.saw("It is written, @everyone.")
    finally:
        assert await asyncio.to_thread(gateway.stop) == 0
    assert (project / "note.txt").read_text() == "hello\n"
    assert (reply.styled[0], reply.live) == (("bold", "written"), ())
    assert {each.place for each in platform.posted} == {reply.place}
    assert len(platform.downloads) == 1
    assert not any(b"Let me in" in body for body in model.bodies)
    [log] = home.rglob("*.log")
    assert not any(word in log.read_text() + "".join(gateway.lines) for word in ("right-one", "Traceback"))
