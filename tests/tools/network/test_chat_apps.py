"""The chat apps' libraries, each against a stand-in that lies behind a proxy."""

import pytest

from agent.runtime.plugin_interfaces.chat_adapter import TryLaterError
from talaria.frontends.gateway.adapters.matrix_server import Homeserver
from tests.rig.chat_apps.discord_api import DiscordApi
from tests.rig.chat_apps.platforms import running
from tests.rig.chat_apps.slack_api import SlackApi
from tests.rig.chat_apps.telegram_api import TelegramApi
from tests.tools.web.sites import Page


@pytest.fixture(params=[TelegramApi, DiscordApi, SlackApi], ids=lambda kind: kind.name)
async def bot(request, proxy, tls, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url("socks"))
    async with running(request.param) as bot:
        await bot.platform.move_to("far.test", tls)
        bot.remake()
        yield bot


async def test_a_bot_hears_downloads_and_answers_through_socks(bot, proxy, authority, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
    await bot.start()

    await bot.platform.write("look", file=("image/png", b"data", 4))
    (attachment,) = (await bot.heard("look")).attachments

    assert await attachment.fetch(100) == b"data"
    assert (await bot.say("seen")).text == "seen"
    assert set(proxy.asked) == {("SOCKS", "far.test")}


@pytest.mark.parametrize(("login", "said"), [("me:right", "ALL_PROXY"), (None, "SSL_CERT_FILE")])
async def test_a_bot_names_a_bad_proxy_or_certificate(bot, proxy, login, said):
    proxy.login = login

    with pytest.raises(TryLaterError, match=said):
        await bot.say("unseen")


async def test_a_homeserver_is_reached_through_socks(proxy, secure_site, authority, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url("socks"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority)
    secure_site.pages["/_matrix/client/v1/media/download/far.test/a"] = Page("data")

    async with Homeserver(secure_site.far_url, "token") as server:
        assert await server.download("far.test", "a", 100) == b"data"
