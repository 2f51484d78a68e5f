import pytest

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, TryLaterError
from talaria.frontends.gateway.adapters.common.downloads import is_hosted_on
from tests.rig.chat_apps.platforms import running, until
from tests.rig.chat_apps.slack_api import APP_TOKEN, BOT_TOKEN, CHANNEL, SlackApi


@pytest.fixture
async def bot():
    async with running(SlackApi) as bot:
        yield bot


async def test_an_envelope_is_acknowledged_only_once_its_message_is_stored(bot):
    await bot.start()
    bot.fault = OSError("The disk is full.")
    await bot.platform.write("hello")
    with pytest.raises(OSError, match="disk is full"):
        await bot.ended()
    await bot.stop()
    assert len(bot.platform.unacknowledged) == 1
    await bot.start()
    await bot.platform.write("an edit", subtype="message_changed")
    await until(lambda: not bot.platform.unacknowledged)
    assert bot.texts == ["hello"]


async def test_a_mention_in_a_channel_is_answered_in_a_thread_that_is_read_back(bot):
    slack = bot.platform
    await bot.start()
    thread = await slack.write("first", group=True, mention=True)
    conversation = (await bot.heard("first")).conversation
    assert (await bot.say("hi", to=conversation)).place == (CHANNEL, thread)
    assert (await bot.say(speech=b"OggS", to=conversation)).place == (CHANNEL, thread)
    await until(lambda: not slack.unacknowledged)
    await bot.stop()
    await slack.write("among themselves", group=True, thread_ts=thread)
    await slack.write("second", group=True, mention=True, thread_ts=thread)
    await bot.start()
    assert (await bot.heard("second")).conversation == conversation
    assert bot.texts == ["first", "second"]


async def missed(bot, *texts):
    await bot.start()
    await bot.platform.write("before")
    await until(lambda: bot.received and not bot.platform.unacknowledged)
    await bot.stop()
    bot.received.clear()
    for text in texts:
        await bot.platform.write(text)


async def test_the_latest_of_what_was_missed_is_read_back_in_short_pages(bot, monkeypatch):
    monkeypatch.setattr("talaria.frontends.gateway.adapters.slack.MAX_MISSED_MESSAGES", 4)
    await missed(bot, *"abcdef")
    bot.platform.page_size = 2
    await bot.start()
    await bot.heard("f")
    assert bot.texts == [*"cdef"]


async def test_a_history_that_stays_out_of_reach_is_let_go_so_that_new_messages_are_heard(bot):
    await missed(bot, "lost")
    bot.platform.failures += [429] * 9
    for _ in range(2):
        bot.begin()
        with pytest.raises(TryLaterError, match="limits the rate"):
            await bot.ended()
        await bot.stop()
    await bot.start()
    await until(lambda: bot.warnings)
    await bot.platform.write("!stop")
    await bot.heard("!stop")
    assert "cannot be read" in bot.warnings[0]


async def test_a_reply_waits_out_a_workspaces_migration(bot):
    bot.platform.failures.append("team_added_to_org")
    with pytest.raises(TryLaterError, match="team_added_to_org"):
        await bot.say("hello")


async def test_a_scope_that_is_missing_is_named(bot):
    await bot.start()
    await bot.platform.write("hello")
    await bot.heard("hello")
    await bot.stop()
    bot.platform.scopes.clear()
    await bot.start()
    await bot.platform.write("look", file=("image/png", b"data", 4))
    with pytest.raises(ChatError, match="may read files"):
        await (await bot.heard("look")).attachments[0].fetch(100)
    [warning] = bot.warnings
    assert "lacks the scope im:history" in warning


async def test_a_message_arrives_as_it_was_typed(bot):
    await bot.start()
    await bot.platform.write(
        "<http://setup.py|setup.py> &amp;&amp; a &lt;b&gt; &amp;lt; <https://a.b/?c&amp;d> "
        "<https://a.b|this> <mailto:a@b.org|a@b.org> <@U7> <#C1|general> <!here>"
    )
    await until(lambda: bot.received)
    assert bot.texts == [
        "setup.py && a <b> &lt; https://a.b/?c&d this (https://a.b) a@b.org @U7 #general @here"
    ]


async def test_an_audio_clip_is_audio_even_where_slack_calls_it_video(bot):
    await bot.start()
    await bot.platform.write("listen", files=[{"subtype": "slack_audio", "mimetype": "video/mp4"}])
    [clip] = (await bot.heard("listen")).attachments
    assert (clip.kind, clip.mime_type) == ("audio", "audio/mp4")


async def test_the_token_goes_to_no_other_server(bot):
    await bot.start()
    async with SlackApi() as elsewhere:
        url = f"{elsewhere.url}/files/{elsewhere.store(b'data')}"
        await bot.platform.write("look", files=[{"mimetype": "image/png", "url_private": url}])
        with pytest.raises(ChatError, match="not stored at Slack"):
            await (await bot.heard("look")).attachments[0].fetch(10)
    assert elsewhere.downloads == []


def test_an_address_that_only_looks_like_the_servers_is_told_apart():
    alike = [
        "https://notchat.test/",
        "https://chat.test.x.test/",
        "https://chat.test@x.test/",
        "http://chat.test/",
        "",
    ]
    assert is_hosted_on("https://files.chat.test/a", "https://chat.test")
    assert not any(is_hosted_on(url, "https://chat.test") for url in alike)


async def test_a_connection_is_renewed_on_request_until_the_app_token_is_refused(bot):
    slack = bot.platform
    bot.remake(f"{APP_TOKEN},{BOT_TOKEN}")
    await bot.start()
    await slack.disconnect("refresh_requested")
    await until(lambda: slack.sockets)
    await slack.write("still here")
    await bot.heard("still here")
    slack.tokens["app"] = "xapp-1-another"
    await slack.disconnect("refresh_requested")
    with pytest.raises(ChatError, match="refuses the app token"):
        await bot.ended()


async def test_a_closed_connection_is_tried_again_unless_socket_mode_was_turned_off(bot):
    await bot.start()
    await bot.platform.sockets.pop().close()
    with pytest.raises(TryLaterError, match="closed the connection"):
        await bot.ended()
    await bot.start()
    await bot.platform.disconnect("link_disabled")
    with pytest.raises(ChatError, match="Socket Mode"):
        await bot.ended()
