"""Runs Chromium with a throwaway profile, and confines it to the addresses and hosts that are allowed."""

import asyncio
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Set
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

_CLOSE_TIMEOUT_S = 2
_PROXY_LOOPBACK_TOO = "<-loopback>"  # Without this bypass rule, Chromium reaches localhost directly.
# Environment variables whose names match this are not passed to Chromium.
_WITHHELD_VARIABLES = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|_PROXY")
_SANDBOX_FAILURE = re.compile(r"(?i)sandboxing failed|no usable sandbox|SUID sandbox")
# These close the ways round the proxy: Chromium's own DNS look-ups, and UDP.
_ARGUMENTS = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--autofill-server-url=data:,",  # Otherwise Google is told of every form.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)


@dataclass(frozen=True)
class BrowserPolicy:
    """Decides where the browser may connect, and which hosts its tabs may show."""

    get_guard: Callable[[], AddressGuard]  # It gives a guard with the current settings.
    denial_reason: Callable[[str], str]  # It says why the user's rules forbid a host, or gives "".
    approved_hosts: Set[str]  # The gate has allowed pages of these hosts to be opened.

    async def connect(self, host: str, port: int) -> httpcore2.AsyncNetworkStream:
        """Make a connection for the browser, or raise ToolError if it is not allowed."""
        if reason := self.denial_reason(host):
            raise ToolError(reason)
        return await self.get_guard().connect_tcp(host, port)

    def reason_to_block_tab(self, address: str) -> str:
        """Return a note on why a tab must not go to `address`, or "" if it may."""
        try:
            url = parse_url(address)
            self.get_guard().check(url.host, url.port)
        except ToolError as error:
            return f"Not loaded: {error}"
        if reason := self.denial_reason(url.host):
            return f"Not loaded: {reason}"
        if url.host not in self.approved_hosts:
            return f"It leads to another host. To follow it, navigate to {url}"
        return ""


@asynccontextmanager
async def run_chromium(
    program: str, policy: BrowserPolicy, page_log: PageLog, warn_of_no_sandbox: Callable[[str], None]
) -> AsyncIterator[BrowserContext]:
    """Run the browser until the block ends. What `policy` stops is noted in `page_log`.

    If Talaria is killed, Playwright's driver sees its input end, and ends the browser.
    """
    async with AsyncExitStack() as stack:
        proxy = BrowserProxy(policy.connect, lambda reason: page_log.add_note(f"Not loaded: {reason}"))
        stack.push_async_callback(proxy.close)
        proxy_url = await proxy.start()

        playwright = await uninterrupted(stack.enter_async_context(async_playwright()))
        stack.push_async_callback(asyncio.to_thread, _kill_browser, proxy_url)
        browser = await _launch(playwright, program, proxy_url, policy, warn_of_no_sandbox)
        stack.push_async_callback(_ask_to_close, browser)

        # Page loads are intercepted with the DevTools protocol, since Playwright's routing misses redirects.
        devtools = await browser.new_browser_cdp_session()
        devtools.on("Fetch.requestPaused", partial(_allow_or_block_page, devtools, policy, page_log))
        await devtools.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})

        yield await browser.new_context(
            proxy={
                "server": proxy_url,
                "bypass": _PROXY_LOOPBACK_TOO,
                "username": PROXY_USER,
                "password": proxy.password,
            },
            accept_downloads=False,
            viewport={"width": 1280, "height": 800},
        )


async def _ask_to_close(browser: Browser) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(browser.close(), _CLOSE_TIMEOUT_S)


def _kill_browser(proxy_url: str) -> None:
    """Kill the browser that uses this proxy, with its children.

    Playwright would wait for a browser that is stuck, and does not say which process that is.
    """
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if f"--proxy-server={proxy_url}" in " ".join(process.cmdline()).split():
                _kill_tree(process)


def _kill_tree(root: psutil.Process) -> None:
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()


async def _launch(
    playwright: Playwright,
    program: str,
    proxy_url: str,
    policy: BrowserPolicy,
    warn_of_no_sandbox: Callable[[str], None],
) -> Browser:
    """Start the browser behind the proxy, without the environment's secrets. Raises ToolError."""
    environ = policy.get_guard().environ
    launch = partial(
        playwright.chromium.launch,
        executable_path=program,
        args=_ARGUMENTS,
        # Only pages are given the proxy's password, so Chromium's own background requests get nowhere.
        proxy={"server": proxy_url, "bypass": _PROXY_LOOPBACK_TOO},
        env={name: value for name, value in environ.items() if not _WITHHELD_VARIABLES.search(name)},
        handle_sigint=False,
        timeout=0,
    )
    try:
        return await _launch_sandboxed_if_possible(launch, warn_of_no_sandbox)
    except Error as error:
        log.warning("The browser did not start: %s", error.message)
        cause = one_line(error.message.partition("\n")[0], 200)
        raise ToolError(
            f"The browser {program} did not start: {cause}. "
            "Talaria's log has its output. The user can name another as web.browser in config.toml."
        ) from error


async def _launch_sandboxed_if_possible(
    launch: Callable[..., Awaitable[Browser]], warn_of_no_sandbox: Callable[[str], None]
) -> Browser:
    """Start with Chromium's own sandbox. Where that cannot work, warn the user and start without it."""
    if sys.platform == "linux" and os.geteuid() == 0:
        warn_of_no_sandbox("Chromium has none for root. Run Talaria as another user to have it.")
        return await launch(chromium_sandbox=False)

    try:
        return await launch(chromium_sandbox=True)
    except Error as error:
        if not _SANDBOX_FAILURE.search(error.message):
            raise
    warn_of_no_sandbox("This system does not let Chromium make one. Allow it user namespaces to have it.")
    return await launch(chromium_sandbox=False)


async def _allow_or_block_page(
    devtools: CDPSession, policy: BrowserPolicy, page_log: PageLog, paused: dict[str, Any]
) -> None:
    """Decide on a paused request for a document. A tab may go only where the policy allows.

    A frame within a page counts as a part of that page, and is let through.
    """
    request = {"requestId": paused["requestId"]}
    with suppress(Error):  # The tab or the browser has closed.
        tab = await _find_tab(devtools, paused["frameId"])
        if tab is None:
            await devtools.send("Fetch.continueRequest", request)
            return

        is_new_popup = "openerId" in tab and not tab["url"]
        if reason := policy.reason_to_block_tab(paused["request"]["url"]):
            page_log.add_note(reason)
            await devtools.send("Fetch.failRequest", {**request, "errorReason": "Aborted"})
            if is_new_popup:
                await devtools.send("Target.closeTarget", {"targetId": tab["targetId"]})
        else:
            if is_new_popup:
                page_log.expects_tab = True
            await devtools.send("Fetch.continueRequest", request)


async def _find_tab(devtools: CDPSession, frame_id: str) -> dict[str, Any] | None:
    """Return the DevTools record of the tab whose top frame has this id, or None for any other frame."""
    targets: list[dict[str, Any]] = (await devtools.send("Target.getTargets"))["targetInfos"]
    for target in targets:
        if target["targetId"] == frame_id and target["type"] == "page":
            return target
    return None
