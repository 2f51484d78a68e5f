"""The web tools as the model and the gate see them. What does the work is imported at first use."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.network.addresses import Url, parse_url
from tools.policy.effects import UseExternal
from tools.policy.permissions import matching_tool_rule
from tools.process.supervisor import ProcessSupervisor
from tools.web.settings import Engine, WebSettings

if TYPE_CHECKING:
    from tools.web.address_guard import AddressGuard
    from tools.web.browser import Browser

_LONGEST_TITLE = 70
_NEEDS = {"navigate": ("url",), "click": ("ref",), "type": ("ref", "text"), "press": ("text",)}


class Fetch(Parameters):
    url: str


class Search(Parameters):
    query: str = Field(pattern=r"\S", max_length=400)
    count: int = Field(5, ge=1, le=20)


class Browse(Parameters):
    action: Literal["navigate", "click", "type", "press", "snapshot", "console", "screenshot"]
    url: str | None = None
    ref: str | None = Field(None, description="An element of the latest snapshot, such as e5")
    text: str | None = Field(None, description="To type or select; or a key to press, such as Enter")
    accept_dialog: bool = False


@dataclass
class WebTools:
    """Those of one session."""

    settings: Callable[[], WebSettings]
    deny_rules: Callable[[], Sequence[str]]
    chain: Callable[[], Sequence[tuple[Engine, str]]]  # the search services with their keys; it blocks
    processes: ProcessSupervisor
    warn_of_no_sandbox: Callable[[str], None]
    _browser: "Browser | None" = field(default=None, init=False)

    def fetch_tool(self) -> Tool[Fetch]:
        about = "Fetch a web page, PDF or text file as Markdown. No scripts run."
        return Tool("web_fetch", about, Fetch, self._prepare_fetch, parallel=True)

    def search_tool(self, lacks: str) -> Tool[Search]:
        about = "Search the web. Gives titles, URLs and excerpts."
        return Tool(
            "web_search", about, Search, self._prepare_search, parallel=True, missing_requirement=lacks
        )

    def browser_tool(self, lacks: str) -> Tool[Browse]:
        about = (
            "Drive a headless browser. navigate, click, type, press and snapshot give the page's "
            "accessibility tree, with refs. type replaces a field's text. console gives new messages, "
            "errors and failed requests. screenshot shows the window, scrolled to ref if given."
        )
        return Tool("browser", about, Browse, self._prepare_browse, missing_requirement=lacks)

    async def close(self) -> None:
        if self._browser:
            await self._browser.close()

    def _guard(self) -> "AddressGuard":
        from tools.web.address_guard import AddressGuard, look_up

        return AddressGuard(self.settings(), self.processes.environ, look_up)

    def _denial(self, host: str) -> str:
        rule = matching_tool_rule(f"browser {host}", self.deny_rules())
        return f"The user's rule deny_tools = {rule!r} forbids {host}." if rule else ""

    async def _checked(self, text: str) -> Url:
        url = await asyncio.to_thread(parse_url, text)
        self._guard().check(url.host, url.port)
        return url

    async def _prepare_fetch(self, call: Fetch, context: ToolContext) -> ToolAction:
        await asyncio.to_thread(import_module, "tools.web.fetch")
        from tools.web.fetch import fetch

        url = await self._checked(call.url)
        reach = UseExternal(f"web_fetch {url.host}", f"Sends this URL to {url.host}.", only_reads=True)
        return ToolAction(_card(f"Fetch {url}"), (reach,), lambda: fetch(url, self._guard(), self.processes))

    async def _prepare_search(self, call: Search, context: ToolContext) -> ToolAction:
        await asyncio.to_thread(import_module, "tools.web.search")
        from tools.web.search import search

        query = " ".join(call.query.split())

        async def run() -> ToolOutcome:
            return await search(query, call.count, await asyncio.to_thread(self.chain), self._guard())

        reach = UseExternal("web_search", "Sends this query to a search service.", only_reads=True)
        return ToolAction(_card(f"Search the web for {query}"), (reach,), run)

    async def _prepare_browse(self, call: Browse, context: ToolContext) -> ToolAction:
        needs = _NEEDS.get(call.action, ())
        if any(getattr(call, name) is None for name in needs):
            raise ToolError(f"The action {call.action} needs {' and '.join(needs)}.")
        if call.url and call.action != "navigate":
            raise ToolError("Only navigate takes a url. The other actions work on the page that is open.")
        await asyncio.to_thread(import_module, "tools.web.browser")
        from tools.web.browser import Browser

        browser = self._browser = self._browser or Browser(self._guard, self._denial, self.warn_of_no_sandbox)
        if call.action == "navigate":
            url = await self._checked(call.url or "")
            reach = UseExternal(
                f"browser {url.host}", f"Opens {url.host} and runs its scripts.", only_reads=True
            )
            return ToolAction(_card(f"Open {url}"), (reach,), partial(browser.navigate, url))
        element = browser.describe(call.ref) if call.ref else "the page"
        match call.action:
            case "snapshot":
                return ToolAction(_card("Read the page"), (), browser.snapshot)
            case "console":
                return ToolAction(_card("Read the browser's console"), (), browser.console)
            case "screenshot":
                return ToolAction(_card("Take a screenshot"), (), partial(browser.screenshot, call.ref))
        return _acting(call, element, browser)


def _acting(call: Browse, element: str, browser: "Browser") -> ToolAction:
    host = browser.host()

    async def run() -> ToolOutcome:
        if browser.host() != host:
            raise ToolError("The page has moved to another host meanwhile, so nothing was done.")
        return await browser.act(call.action, call.ref, call.text or "", call.accept_dialog)

    what = "Click" if call.action == "click" else f"{call.action.capitalize()} {call.text!r} in"
    card = _card(f"{what} {element} at {browser.address()}" + ", and accept its dialog" * call.accept_dialog)
    return ToolAction(card, (UseExternal(f"browser {host}", f"Acts on a page of {host}."),), run)


def _card(text: str) -> ToolCard:
    """A URL or a query can carry data out, so the user sees all of it."""
    if len(text) <= _LONGEST_TITLE:
        return ToolCard(text, "fetch")
    return ToolCard(f"{text[:_LONGEST_TITLE]}…", "fetch", code=text)
