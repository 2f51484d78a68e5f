"""Runs Chromium with a throwaway profile, and holds it to the guard and to the hosts that were allowed."""

import asyncio
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Set
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpcore2
import psutil
from playwright.async_api import Browser, BrowserContext, CDPSession, Error, Playwright, async_playwright

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.network.addresses import parse_url
from tools.network.loopback_proxy import PROXY_USER
from tools.web.address_guard import AddressGuard
from tools.web.browser_proxy import BrowserProxy
from tools.web.page_log import PageLog
from tools.web.untrusted_text import one_line

log = logging.getLogger(__name__)

_GOODBYE_S = 2
_WITHHELD = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|_PROXY")
# These close the ways round the proxy: look-ups of Chromium's own, and UDP.
_ARGUMENTS = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--autofill-server-url=data:,",  # or Google is told of every form
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)


@dataclass(frozen=True)
class Confines:
    guard: Callable[[], AddressGuard]  # under the settings as they are now
    denial: Callable[[str], str]  # why the user's rules forbid a host, if they do
    hosts: Set[str]  # whose pages the gate has allowed
    log: PageLog  # tells the model what was stopped
    warn: Callable[[str], None]  # tells the user

    async def connect(self, host: str, port: int) -> httpcore2.AsyncNetworkStream:
        if denial := self.denial(host):
            raise ToolError(denial)
        return await self.guard().connect_tcp(host, port)


@asynccontextmanager
async def chromium(program: str, confines: Confines) -> AsyncIterator[BrowserContext]:
    """If Talaria is killed, Playwright's driver sees its input end, and ends the browser."""
    async with AsyncExitStack() as stack:
        proxy = BrowserProxy(confines.connect, lambda why: confines.log.note(f"Not loaded: {why}"))
        stack.push_async_callback(proxy.close)
        server = await proxy.start()
        playwright = await uninterrupted(stack.enter_async_context(async_playwright()))
        stack.push_async_callback(asyncio.to_thread, _kill, server)
        browser = await _launch(playwright, program, server, confines)
        stack.push_async_callback(_ask_to_close, browser)
        session = await browser.new_browser_cdp_session()
        session.on("Fetch.requestPaused", partial(_screen, session, confines))
        # Playwright's own routing is not asked about redirects.
        await session.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})
        yield await browser.new_context(
            proxy={
                "server": server,
                "bypass": "<-loopback>",
                "username": PROXY_USER,
                "password": proxy.password,
            },
            accept_downloads=False,
            viewport={"width": 1280, "height": 800},
        )


async def _ask_to_close(browser: Browser) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(browser.close(), _GOODBYE_S)


def _kill(proxy: str) -> None:
    """Playwright would wait for a browser that is stuck, and does not say which process that is."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if f"--proxy-server={proxy}" in " ".join(process.cmdline()).split():
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.Error):
                        each.kill()


async def _launch(playwright: Playwright, program: str, proxy: str, confines: Confines) -> Browser:
    launch = partial(
        playwright.chromium.launch,
        executable_path=program,
        args=_ARGUMENTS,
        proxy={"server": proxy, "bypass": "<-loopback>"},  # with no password, so Chromium cannot call home
        env={name: value for name, value in confines.guard().environ.items() if not _WITHHELD.search(name)},
        handle_sigint=False,
        timeout=0,
    )
    try:
        if sys.platform == "linux" and os.geteuid() == 0:
            confines.warn("Chromium has none for root. Run Talaria as another user to have it.")
        else:
            try:
                return await launch(chromium_sandbox=True)
            except Error as error:
                if not re.search(r"(?i)sandboxing failed|no usable sandbox|SUID sandbox", error.message):
                    raise
            confines.warn("This system does not let Chromium make one. Allow it user namespaces to have it.")
        return await launch(chromium_sandbox=False)
    except Error as error:
        log.warning("The browser did not start: %s", error.message)
        cause = one_line(error.message.partition("\n")[0], 200)
        raise ToolError(
            f"The browser {program} did not start: {cause}. "
            "Talaria's log has its output. The user can name another as web.browser in config.toml."
        ) from error


async def _screen(session: CDPSession, confines: Confines, paused: dict[str, Any]) -> None:
    """Let a tab go only to an allowed host. A frame within a page is a part of that page."""
    with suppress(Error):  # the tab or the browser has closed
        targets = (await session.send("Target.getTargets"))["targetInfos"]
        tab = next((t for t in targets if t["targetId"] == paused["frameId"] and t["type"] == "page"), None)
        is_new = tab and "openerId" in tab and not tab["url"]
        request = {"requestId": paused["requestId"]}
        if tab and (objection := _objection(paused["request"]["url"], confines)):
            confines.log.note(objection)
            await session.send("Fetch.failRequest", {**request, "errorReason": "Aborted"})
            if is_new:
                await session.send("Target.closeTarget", {"targetId": tab["targetId"]})
        else:
            confines.log.expects_tab |= bool(is_new)
            await session.send("Fetch.continueRequest", request)


def _objection(address: str, confines: Confines) -> str:
    try:
        url = parse_url(address)
        confines.guard().check(url.host, url.port)
    except ToolError as error:
        return f"Not loaded: {error}"
    if denial := confines.denial(url.host):
        return f"Not loaded: {denial}"
    return "" if url.host in confines.hosts else f"It leads to another host. To follow it, navigate to {url}"
