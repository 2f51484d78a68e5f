"""How the dashboard signs in to `talaria serve`, sets options, loses it and finds it, in real Chromium."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

from playwright.async_api import expect

from tests.rig.dashboard import open_dashboard
from tests.rig.machine import free_port
from tests.rig.model_server import say
from tests.rig.resident import Served


@asynccontextmanager
async def proxy_to(port):
    """Gives its address, under a name that Chromium takes for loopback and Talaria does not."""

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        with closing(writer):
            try:
                back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                await reader.read(65536)
                writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            else:
                await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    relays = []
    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://box.localhost:{server.sockets[0].getsockname()[1]}"
        await asyncio.gather(*relays)


async def test_signing_in_and_out_with_no_model_and_a_replaced_token(env, sample):
    del env["TALARIA_MODEL"], env["OPENAI_BASE_URL"]
    async with Served(env, sample) as served, open_dashboard(served, signs_in=False) as tab:
        page, field = tab.page, tab.page.get_by_label("Token")
        await field.fill("wrong")
        await field.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("not this server's")
        await tab.photograph("sign-in")
        for path in ("static/app.js", "api/sessions"):
            assert (await page.request.get(f"{served.address}/dashboard/{path}")).status == 401

        await page.goto(f"{served.address}/#token={served.token}")
        await expect(page.get_by_label("Folder")).to_have_value(str(sample))
        assert page.url == f"{served.address}/"
        await tab.button("Start").click()
        await tab.button("Set up a model").click()
        await tab.sees("No provider is set up")

        other = await page.context.new_page()
        await other.goto(f"{served.address}/#token=stale")
        await other.get_by_role("button", name="Sign out").click()
        await field.fill(f" {served.token} ")
        await field.press("Enter")
        await tab.sees("Providers")

        # As a tab is left when the token was replaced, and another tab has stored the new one.
        async with page.expect_event("load"):
            await page.evaluate("talaria.token = 'replaced'")
        await tab.sees("Providers")
        await page.evaluate("localStorage['talaria.token'] = talaria.token = 'replaced'")
        await expect(page.get_by_role("alert")).to_contain_text("not this server's")


async def test_behind_a_proxy_it_comes_back_with_the_server_and_keeps_the_draft(env, sample, model):
    async with proxy_to(port := free_port()) as address:
        served = Served(env, sample, "--port", port, "--origin", address)
        async with served, open_dashboard(SimpleNamespace(address=address, token=served.token)) as tab:
            await tab.go("providers")
            await tab.sees("Not checked")
            await tab.start()
            model.play(say("Before."), say("After."))
            await tab.send("One")
            await tab.sees("Before.")
            await tab.page.get_by_role("textbox", name="Message").fill("Two")
            await served.__aexit__()
            await tab.sees("may be out of date", "The connection is lost", "Before.")
            await tab.photograph("lost")

            await served.__aenter__()
            await tab.button("Send").click()
            await expect(tab.page.get_by_role("article")).to_have_text(["One", "Before.", "Two", "After."])


async def test_an_option_is_set_by_its_command_and_a_wrong_one_is_explained(env, sample, model):
    async with Served(env, sample) as served, open_dashboard(served) as tab:
        await tab.start()
        for text, told in (("/mode", "Choose from"), ("/mode wild", "is not one of plan, ask")):
            await tab.send(text)
            await tab.sees(told)
        await tab.photograph("wrong-option")

        await tab.send("/mode Plan")

        await expect(tab.page.get_by_label("Mode", exact=True)).to_have_value("plan")
    assert not model.requests
