"""The web tools as the model and the gate see them. The modules that do the work load at first use."""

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
from tools.web.settings import SearchEngine, WebSettings

if TYPE_CHECKING:
    from tools.web.address_guard import AddressGuard
    from tools.web.browser import Browser

_MAX_TITLE_CHARS = 70
_REQUIRED_BY_ACTION = {"navigate": ("url",), "click": ("ref",), "type": ("ref", "text"), "press": ("text",)}


class WebFetchParameters(Parameters):
    url: str


class WebSearchParameters(Parameters):
    query: str = Field(pattern=r"\S", max_length=400)
    count: int = Field(5, ge=1, le=20)


class BrowserParameters(Parameters):
    action: Literal["navigate", "click", "type", "press", "snapshot", "console", "screenshot"]
    url: str | None = None
    ref: str | None = Field(None, description="An element of the latest snapshot, such as e5")
    text: str | None = Field(None, description="To type or select; or a key to press, such as Enter")
    accept_dialog: bool = False


@dataclass
class WebTools:
    """Makes one session's web tools, and owns its browser. Settings are read anew at each call."""

    get_settings: Callable[[], WebSettings]
    get_deny_rules: Callable[[], Sequence[str]]
    get_engines_and_keys: Callable[[], Sequence[tuple[SearchEngine, str]]]  # It blocks.
    processes: ProcessSupervisor
    warn_of_no_sandbox: Callable[[str], None]
    _browser: "Browser | None" = field(default=None, init=False)

    def fetch_tool(self) -> Tool[WebFetchParameters]:
        description = "Fetch a web page, PDF or text file as Markdown. No scripts run."
        return Tool("web_fetch", description, WebFetchParameters, self._prepare_fetch, parallel=True)

    def search_tool(self, missing_requirement: str) -> Tool[WebSearchParameters]:
        description = "Search the web. Gives titles, URLs and excerpts."
        return Tool(
            "web_search",
            description,
            WebSearchParameters,
            self._prepare_search,
            parallel=True,
            missing_requirement=missing_requirement,
        )

    def browser_tool(self, missing_requirement: str) -> Tool[BrowserParameters]:
        description = (
            "Drive a headless browser. navigate, click, type, press and snapshot give the page's "
            "accessibility tree, with refs. type replaces a field's text. console gives new messages, "
            "errors and failed requests. screenshot shows the window, scrolled to ref if given."
        )
        return Tool(
            "browser",
            description,
            BrowserParameters,
            self._prepare_browse,
            missing_requirement=missing_requirement,
        )

    async def close(self) -> None:
        if self._browser:
            await self._browser.close()

    def _make_guard(self) -> "AddressGuard":
        from tools.web.address_guard import AddressGuard, resolve_host

        return AddressGuard(self.get_settings(), self.processes.environ, resolve_host)

    def _denial_reason(self, host: str) -> str:
        """Say which of the user's rules forbids the browser to reach `host`, or return "" if none does."""
        rule = matching_tool_rule(f"browser {host}", self.get_deny_rules())
        return f"The user's rule deny_tools = {rule!r} forbids {host}." if rule else ""

    async def _parse_and_check_url(self, text: str) -> Url:
        """Refuse a malformed or plainly private URL before the user is asked about it. Raises ToolError."""
        url = await asyncio.to_thread(parse_url, text)
        self._make_guard().check(url.host, url.port)
        return url

    async def _prepare_fetch(self, call: WebFetchParameters, context: ToolContext) -> ToolAction:
        await asyncio.to_thread(import_module, "tools.web.fetch")
        from tools.web.fetch import fetch

        url = await self._parse_and_check_url(call.url)
        effect = UseExternal(f"web_fetch {url.host}", f"Sends this URL to {url.host}.", only_reads=True)
        card = _make_card(f"Fetch {url}")
        return ToolAction(card, (effect,), lambda: fetch(url, self._make_guard(), self.processes))

    async def _prepare_search(self, call: WebSearchParameters, context: ToolContext) -> ToolAction:
        await asyncio.to_thread(import_module, "tools.web.search")
        from tools.web.search import search

        query = " ".join(call.query.split())

        async def run() -> ToolOutcome:
            engines_and_keys = await asyncio.to_thread(self.get_engines_and_keys)
            return await search(query, call.count, engines_and_keys, self._make_guard())

        effect = UseExternal("web_search", "Sends this query to a search service.", only_reads=True)
        return ToolAction(_make_card(f"Search the web for {query}"), (effect,), run)

    async def _prepare_browse(self, call: BrowserParameters, context: ToolContext) -> ToolAction:
        _check_browser_call(call)
        browser = await self._get_browser()
        if call.action == "navigate":
            url = await self._parse_and_check_url(call.url or "")
            effect = UseExternal(
                f"browser {url.host}", f"Opens {url.host} and runs its scripts.", only_reads=True
            )
            return ToolAction(_make_card(f"Open {url}"), (effect,), partial(browser.navigate, url))

        # This also refuses a ref that the latest snapshot does not have, whatever the action.
        element = browser.describe_element(call.ref) if call.ref else "the page"
        match call.action:
            case "snapshot":
                return ToolAction(_make_card("Read the page"), (), browser.snapshot)
            case "console":
                return ToolAction(_make_card("Read the browser's console"), (), browser.console)
            case "screenshot":
                return ToolAction(_make_card("Take a screenshot"), (), partial(browser.screenshot, call.ref))
        return _prepare_interaction(call, element, browser)

    async def _get_browser(self) -> "Browser":
        await asyncio.to_thread(import_module, "tools.web.browser")
        from tools.web.browser import Browser

        if self._browser is None:
            self._browser = Browser(self._make_guard, self._denial_reason, self.warn_of_no_sandbox)
        return self._browser


def _check_browser_call(call: BrowserParameters) -> None:
    """Raise ToolError if the call lacks a parameter that its action needs, or has a needless URL."""
    required = _REQUIRED_BY_ACTION.get(call.action, ())
    if any(getattr(call, name) is None for name in required):
        raise ToolError(f"The action {call.action} needs {' and '.join(required)}.")
    if call.url and call.action != "navigate":
        raise ToolError("Only navigate takes a url. The other actions work on the page that is open.")


def _prepare_interaction(call: BrowserParameters, element: str, browser: "Browser") -> ToolAction:
    """Prepare a click, some typing or a key press. `element` describes its target for the user."""
    host = browser.current_host()

    async def run() -> ToolOutcome:
        if browser.current_host() != host:  # The gate's decision was about the earlier host.
            raise ToolError("The page has moved to another host meanwhile, so nothing was done.")
        return await browser.interact(
            call.action, call.ref, call.text or "", accepts_dialogs=call.accept_dialog
        )

    verb = "Click" if call.action == "click" else f"{call.action.capitalize()} {call.text!r} in"
    title = f"{verb} {element} at {browser.current_url()}"
    if call.accept_dialog:
        title += ", and accept its dialog"
    effect = UseExternal(f"browser {host}", f"Acts on a page of {host}.")
    return ToolAction(_make_card(title), (effect,), run)


def _make_card(title: str) -> ToolCard:
    """A long title is repeated in full on the card, since a URL or a query can carry data out."""
    if len(title) <= _MAX_TITLE_CHARS:
        return ToolCard(title, "fetch")
    return ToolCard(f"{title[:_MAX_TITLE_CHARS]}…", "fetch", code=title)
