"""One session's browser. It starts at the first page, and again after it has died."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Frame, JSHandle, Locator, Page

from tools.base.cancellation import uninterrupted
from tools.base.errors import ToolError
from tools.base.images import Picture
from tools.contract.outcome import ToolOutcome
from tools.network.addresses import Url
from tools.web.address_guard import AddressGuard
from tools.web.browser_install import find_browser, missing_browser_requirements
from tools.web.chromium import Confines, chromium
from tools.web.page_log import PageLog
from tools.web.untrusted_text import as_data, one_line, storable

log = logging.getLogger(__name__)

_MOST_TABS = 8
_ELEMENT_WAIT_MS = 5_000
_START_S = 30  # on top of web.timeout_s
_GRACE_S = 3  # after which the page, and not the action, is taken to be stuck
_HIDE = "element => element.animate({visibility: ['hidden', 'hidden']}, 5000)"
_NO_PAGE = "No page is open. Use the action navigate first."


class Browser:
    """Its methods raise ToolError."""

    def __init__(
        self, guard: Callable[[], AddressGuard], denial: Callable[[str], str], warn: Callable[[str], None]
    ) -> None:
        self._log, self._hosts = PageLog(), set[str]()
        self._confines = Confines(guard, denial, self._hosts, self._log, warn)
        self._running = AsyncExitStack()
        self._starting: asyncio.Task[BrowserContext] | None = None
        self._tabs: list[Page] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._tree = ""

    def address(self) -> str:
        return self._page().url

    def host(self) -> str:
        return (urlsplit(self.address().removeprefix("blob:")).hostname or "").removesuffix(".")

    def describe(self, ref: str) -> str:
        """The element as the model last saw it."""
        if not (found := re.search(rf"(?m)^ *- (.*)\[ref={re.escape(ref)}\](.*)", self._tree)):
            raise ToolError(f"The latest snapshot has no ref {ref[:40]!r}. Take one, and use a ref from it.")
        return one_line(found[1] + found[2].replace("[cursor=pointer]", "").rstrip(": "), 200)

    async def navigate(self, url: Url) -> ToolOutcome:
        try:
            async with asyncio.timeout(seconds := self._seconds + _START_S):
                context = await self._context()
                if not self._open_tabs():
                    await context.new_page()
        except TimeoutError as error:
            await uninterrupted(self.close())
            raise ToolError(
                f"The browser did not respond within {seconds:g} s, and was stopped. "
                "Try again. If it never starts, the user can name another as web.browser in config.toml."
            ) from error
        self._hosts.add(url.host)

        async def go(page: Page) -> str:
            response = await page.goto(str(url), wait_until="domcontentloaded", timeout=self._seconds * 1000)
            if response and not response.ok:
                self._log.note(f"The server answered HTTP {response.status}.")
            return await self._settled()

        return await self._attempt((self._open_tabs() or self._tabs)[-1], go)

    async def act(self, action: str, ref: str | None, text: str, accepts_dialogs: bool) -> ToolOutcome:
        async def act(page: Page) -> str:
            element = page.locator(f"aria-ref={ref}")
            if ref and not await element.count():
                raise Error(f"The element {ref} is no longer on the page. Take a snapshot.")
            if action == "click":
                await element.click(timeout=_ELEMENT_WAIT_MS, no_wait_after=True)
            elif action == "type":
                await _fill(element, text)
            else:
                await (element.press(text, timeout=_ELEMENT_WAIT_MS) if ref else page.keyboard.press(text))
            return await self._settled()

        self._log.accepts_dialogs = accepts_dialogs
        try:
            return await self._attempt(self._page(), act)
        finally:
            self._log.accepts_dialogs = False

    async def snapshot(self) -> ToolOutcome:
        return await self._attempt(self._page(), self._read)

    async def console(self) -> ToolOutcome:
        return self._outcome(self._log.take_console())

    async def screenshot(self, ref: str | None) -> ToolOutcome:
        pictures: list[Picture] = []

        async def take(page: Page) -> str:
            if ref:
                await page.locator(f"aria-ref={ref}").scroll_into_view_if_needed(timeout=_ELEMENT_WAIT_MS)
            pictures.append(Picture("image/png", await page.screenshot(timeout=0)))
            return f"A screenshot of {one_line(page.url, 500)}"

        outcome = await self._attempt(self._page(), take)
        return ToolOutcome(outcome.text, outcome.display, outcome.ok, pictures=tuple(pictures))

    async def close(self) -> None:
        starting, self._starting = self._starting, None
        if starting:
            starting.cancel()
            await asyncio.gather(starting, return_exceptions=True)
        self._tabs.clear()
        try:
            await self._running.aclose()
        except Exception as error:  # noqa: BLE001 - Playwright raises a bare one once its driver has died
            log.warning("The browser did not close in good order: %s", error)
        await asyncio.gather(*self._closing, return_exceptions=True)

    @property
    def _seconds(self) -> float:
        return self._confines.guard().settings.timeout_s

    async def _context(self) -> BrowserContext:
        if (started := self._starting) and started.done():
            if not started.exception():
                with suppress(Error):
                    await started.result().cookies()  # which fails if the browser or its driver has died
                    return started.result()
                self._log.note("The browser had died. This is a new one, with no cookies.")
            await uninterrupted(self.close())
        self._starting = self._starting or asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def _start(self) -> BrowserContext:
        guard = self._confines.guard()
        if not (program := await asyncio.to_thread(find_browser, guard.settings.browser, guard.environ)):
            lacks = await asyncio.to_thread(
                missing_browser_requirements, guard.settings.browser, guard.environ
            )
            raise ToolError(f"The browser needs {lacks}")
        context = await self._running.enter_async_context(chromium(program, self._confines))
        self._log.watch(context)
        context.on("page", self._on_page)
        return context

    def _on_page(self, page: Page) -> None:
        page.on("crash", self._discard)
        self._tabs = [*(tab for tab in self._tabs if not tab.is_closed()), page]
        if len(self._tabs) > _MOST_TABS:
            self._discard(self._tabs[0])

    def _discard(self, page: Page) -> None:
        async def close() -> None:
            with suppress(Error):  # it has gone already
                await page.close()

        self._tabs = [tab for tab in self._tabs if tab is not page]
        self._closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(self._closing.discard)

    def _open_tabs(self) -> list[Page]:
        return [tab for tab in self._tabs if not tab.is_closed() and tab.url.startswith(("http", "blob:"))]

    def _page(self) -> Page:
        """The newest tab is the one in front."""
        if not (tabs := self._open_tabs()):
            raise ToolError(_NO_PAGE)
        return tabs[-1]

    async def _attempt(self, page: Page, step: Callable[[Page], Awaitable[str]]) -> ToolOutcome:
        try:
            async with asyncio.timeout(self._seconds + _GRACE_S):
                return self._outcome(await step(page))
        except asyncio.CancelledError:
            self._discard(page)  # or Playwright would still carry the action out
            raise
        except TimeoutError:
            self._discard(page)
            fault = f"The page did not respond within {self._seconds:g} s (web.timeout_s), and was closed."
        except Error as error:
            lines = error.message.splitlines() or [""]
            causes = [line for line in lines[1:] if re.search(r"intercepts|is not \w+$", line)]
            fault = one_line(" ".join([lines[0], *causes[-1:]]), 600)
            if (
                lines[0].startswith("Page.goto")
                and "ERR_ABORTED" not in lines[0]
                and "Download" not in lines[0]
            ):
                self._discard(page)  # it shows Chromium's error page, or is loading still
        return self._outcome(fault, ok=False)

    async def _settled(self) -> str:
        await self._log.settle(self._seconds / 3)
        return await self._read(tabs[-1]) if (tabs := self._open_tabs()) else _NO_PAGE

    async def _read(self, page: Page) -> str:
        async with AsyncExitStack() as stack:
            # Playwright would wait for ever on a frame with no document, such as a lazy one.
            if empty := [frame for frame in page.frames if not frame.url]:
                self._log.note(f"Frames that have not loaded are left out: {len(empty)}.")
            for frame in empty:
                await _hide(frame, stack)
            self._tree = await page.aria_snapshot(mode="ai", timeout=0)
        return f"URL: {one_line(page.url, 500)}\nTitle: {one_line(await page.title(), 200)}\n{self._tree}"

    def _outcome(self, text: str, *, ok: bool = True) -> ToolOutcome:
        notes = self._log.take_notes()
        whole = "\n".join([*["Error: the action failed."] * (not ok), *notes, as_data(text)])
        shown = "\n".join([*notes, text.partition("\n- ")[0]])  # all but the tree
        return ToolOutcome(whole, storable(shown), ok)


async def _hide(frame: Frame, stack: AsyncExitStack) -> None:
    """Until `stack` closes. An animation does it with no change that the page could observe."""

    async def show(animation: JSHandle) -> None:
        with suppress(Error):
            await animation.evaluate("animation => animation.cancel()")

    with suppress(Error):  # it has been taken off the page
        element = await frame.frame_element()
        stack.push_async_callback(show, await element.evaluate_handle(_HIDE))


async def _fill(element: Locator, text: str) -> None:
    if await element.evaluate("element => element.tagName", timeout=_ELEMENT_WAIT_MS) == "SELECT":
        await element.select_option(text, timeout=_ELEMENT_WAIT_MS)
    else:
        await element.fill(text, timeout=_ELEMENT_WAIT_MS)
