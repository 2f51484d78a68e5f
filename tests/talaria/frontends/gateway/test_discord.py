import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from agent.services.chats.markup import merge_spans
from talaria.frontends.gateway.adapters.discord import to_discord_markdown
from tests.rig.chat_apps.discord_api import CHANNEL, ME, THREAD, DiscordApi, rendered
from tests.rig.chat_apps.platforms import running, until

MARKS = [*"\\*_~`|<>[]()@#-:.1a \n", "```", "**", "https://a.b/_", "<@1>", "@here"]
SPANS = st.builds(
    Span, st.lists(st.sampled_from(MARKS)).map("".join), st.sampled_from(["plain", "bold", "code", "block"])
)


@pytest.fixture
async def bot():
    async with running(DiscordApi) as bot:
        yield bot


@given(st.lists(SPANS, max_size=4).map(merge_spans))
@example([Span("\n", "block"), Span("a"), Span("*b*", "block")])
def test_no_mix_of_marks_and_styles_loses_a_character(spans):
    shown, _ = rendered(to_discord_markdown(spans))
    assert "".join(shown.replace("\u200b", "").split()) == "".join(
        "".join(span.text for span in spans).split()
    )


async def test_a_thread_is_a_conversation_and_webhooks_and_notices_are_ignored(bot):
    discord = bot.platform
    await bot.start()
    await discord.write("a webhook's", group=True, mention=True, webhook_id="9")
    await discord.write("pinned", type=6)
    await discord.write("a reply", group=True, type=19, mentions=[ME])
    await discord.write("in a thread", group=True, mention=True, channel_id=THREAD)
    thread = await bot.heard("in a thread")
    assert [(each.text, each.conversation, each.is_direct) for each in bot.received] == [
        ("a reply", CHANNEL, False),
        ("in a thread", THREAD, False),
    ]
    assert (await bot.say("hi", to=thread.conversation)).place == (THREAD, None)


async def test_a_forwarded_message_is_no_command(bot):
    snapshot = {"type": 0, "content": "!undo", "embeds": [], "attachments": []}
    snapshot |= {"timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None}
    await bot.start()
    await bot.platform.write("", message_snapshots=[{"message": snapshot}])
    assert (await bot.heard("Forwarded:\n!undo")).is_direct


async def test_a_reply_that_is_sent_again_is_posted_once(bot):
    for key in ("k" * 40 + "-0", "k" * 40 + "-0", "k" * 40 + "-1"):
        await bot.say(key[-1], key=key)
    assert [each.text for each in bot.platform.posted] == ["0", "1"]


async def test_a_session_is_resumed_with_what_it_missed(bot):
    await bot.start()
    await bot.platform.tell(7)
    await bot.platform.write("meanwhile")
    await bot.heard("meanwhile")
    assert bot.platform.resumed == 1


async def test_pages_of_a_channel_are_read_back_and_one_that_is_closed_is_let_go(bot):
    discord = bot.platform
    await bot.start()
    await discord.write("direct")
    await discord.write("before", group=True, mention=True)
    await bot.heard("before")
    await bot.stop()
    bot.received.clear()
    for number in range(120):
        await discord.write(str(number), group=True, mention=number % 119 == 0)
    discord.hidden.add("110")
    await bot.start()
    await bot.heard("119")
    assert [(each.text, each.is_direct) for each in bot.received] == [("0", False), ("119", False)]
    assert bot.warnings == [
        "What was written in dm/110 meanwhile cannot be read. Discord refuses: Missing Access."
    ]
    assert [*json.loads(bot.place)] == [CHANNEL]


async def test_only_the_latest_conversations_of_admitted_users_are_followed(bot):
    await bot.start()
    for number in [*range(100, 120), 100, 120]:
        await bot.platform.write("hello", channel_id=str(number))
    await bot.platform.write("a stranger's", sender=bot.platform.stranger)
    await bot.heard("a stranger's")
    assert [*json.loads(bot.place)] == [f"dm/{number}" for number in [*range(102, 120), 100, 120]]


async def test_a_file_that_is_not_at_discord_is_not_fetched(bot):
    await bot.start()
    async with DiscordApi() as elsewhere:
        url = f"{elsewhere.url}/attachments/{elsewhere.store(b'data')}"
        file = {"id": "1", "filename": "a", "size": 4, "url": url, "proxy_url": url}
        await bot.platform.write("look", attachments=[file])
        with pytest.raises(ChatError, match="not stored at Discord"):
            await (await bot.heard("look")).attachments[0].fetch(10)
    assert elsewhere.downloads == []


@pytest.mark.parametrize(("code", "words"), [(4004, "token"), (4014, "intents")])
async def test_a_gateway_that_refuses_the_bot_stops_the_adapter(bot, code, words):
    bot.platform.refusal = code
    with pytest.raises(ChatError, match=words):
        await bot.start()


async def test_the_last_of_a_days_sessions_are_not_used_up(bot):
    bot.platform.sessions["remaining"] = 1
    with pytest.raises(TryLaterError, match="too often") as spent:
        await bot.start()
    assert spent.value.after_s == 7200


async def test_an_outage_is_left_to_the_gateway(bot):
    await bot.start()
    await bot.platform.write("hello")
    await until(lambda: bot.received)
    await bot.platform.stop()
    with pytest.raises(TryLaterError):
        await bot.ended()
