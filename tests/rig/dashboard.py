"""The dashboard in real Chromium."""

import os
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from playwright.async_api import async_playwright, expect

from tests.rig.editor import PATIENCE_S
from tests.rig.machine import require
from tools.web.browser_install import find_browser, missing_browser_requirements

DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 390, "height": 844}
_TOO_WIDE = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.tagName)"


@asynccontextmanager
async def open_browser():
    lacks = missing_browser_requirements(None, os.environ)
    require(not lacks, lacks)
    expect.set_options(timeout=PATIENCE_S * 500)
    async with async_playwright() as playwright:
        program = find_browser(None, os.environ)
        async with await playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu"]
        ) as browser:
            yield browser


@asynccontextmanager
async def open_dashboard(served, *, size=DESKTOP, signs_in=True, browser=None):
    """A tab on `served`. A script's error, or a request to any other server, fails the test."""
    async with (
        nullcontext(browser) if browser else open_browser() as browser,
        await browser.new_context(viewport=size, locale="en-GB") as context,
    ):
        tab = Tab(await context.new_page(), served.address)
        await tab.page.goto(served.address + f"/#token={served.token}" * signs_in)
        if signs_in:
            await expect(tab.page.get_by_role("navigation")).to_be_visible()
        yield tab
        assert tab.faults == []


class Tab:
    def __init__(self, page, address):
        self.page, self.faults = page, []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda said: "Security Policy" in said.text and self.faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(f"{address}/") or self.faults.append(sent.url))

    async def go(self, place):
        """Such as `approvals` or `chat/SESSION`."""
        await self.page.evaluate("place => location.assign(`#/${place}`)", place)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def text(self, text):
        return self.page.get_by_role("main").get_by_text(text).filter(visible=True)

    async def sees(self, *texts):
        for text in texts:
            await expect(self.text(text).first).to_be_visible()

    async def start(self):
        """A new session in the folder that is offered. Returns its id."""
        await self.go("chat")
        await expect(self.page.get_by_label("Folder")).not_to_have_value("")
        await self.button("Start").click()
        await self.sees("Ask about your code")
        await self.page.wait_for_url("**/#/chat/*")
        return self.page.url.rpartition("/")[2]

    async def send(self, text):
        await self.page.get_by_role("textbox", name="Message").fill(text)
        await self.button("Send").or_(self.button("Queue")).click()

    async def answer(self, choice="Allow once"):
        """The one approval that is on show, in the chat or among the approvals."""
        await self.button(choice).click()

    async def photograph(self, name):
        """Checks that it fits each width. Saves pictures if TALARIA_TEST_SCREENSHOTS names a folder."""
        before, folder = self.page.viewport_size, os.environ.get("TALARIA_TEST_SCREENSHOTS")
        for label, size, scheme in (("desktop", DESKTOP, "light"), ("phone", PHONE, "dark")):
            await self.page.set_viewport_size(size)
            await self.page.emulate_media(color_scheme=scheme)
            assert (
                await self.page.locator("html, main, .log, .ask, .ask :is(pre, .name)").evaluate_all(
                    _TOO_WIDE
                )
                == []
            )
            if folder:
                await self.page.screenshot(path=Path(folder, f"dashboard-{name}-{label}.png"))
        await self.page.set_viewport_size(before)
