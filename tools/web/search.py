"""Searches the web, asking one search service after another until one has results."""

import asyncio
import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote_plus, urlencode

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.network.addresses import parse_url
from tools.web.address_guard import AddressGuard
from tools.web.guarded_request import WebResponse, send_request
from tools.web.settings import KEY_VARIABLES, SearchEngine, WebSettings
from tools.web.untrusted_text import mark_as_untrusted, one_line

_EMPHASIS_TAG = re.compile(r"</?(strong|b|em)>")
_VISIBLE_ASCII = re.compile(r"[!-~]*")
_MAX_RESULTS = 100
_MAX_TITLE_CHARS = 200
_MAX_URL_CHARS = 2_000
_MAX_EXCERPT_CHARS = 1_000
_MAX_ERROR_CHARS = 200


@dataclass(frozen=True)
class _SearchRequest:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None


async def search(
    query: str, count: int, engines_and_keys: Sequence[tuple[SearchEngine, str]], guard: AddressGuard
) -> ToolOutcome:
    """Return the results of the first engine that finds any, after a line on each engine before it."""
    earlier_attempts: list[str] = []
    has_any_answered = False
    for engine, key in engines_and_keys:
        try:
            results = await _query_engine(engine, key, query, count, guard)
        except ToolError as error:
            earlier_attempts.append(f"{engine} failed: {_mask_key(str(error), key)}")
            continue
        if results:
            listing = "\n\n".join(f"{number}. {result}" for number, result in enumerate(results[:count], 1))
            lines = [*earlier_attempts, f"Results from {engine}.", mark_as_untrusted(_mask_key(listing, key))]
            return ToolOutcome("\n".join(lines))
        earlier_attempts.append(f"{engine} found nothing.")
        has_any_answered = True

    if has_any_answered:
        return ToolOutcome("\n".join(earlier_attempts))
    return ToolOutcome("\n".join(["Error: no search service answered.", *earlier_attempts]), ok=False)


async def _query_engine(
    engine: SearchEngine, key: str, query: str, count: int, guard: AddressGuard
) -> list[str]:
    """Return one engine's results, each as a few lines of text. Raises ToolError."""
    if not _VISIBLE_ASCII.fullmatch(key):
        raise ToolError("its key holds a space or a character that no key has.")
    settings = guard.settings
    request = _build_request(engine, key, query, count, settings)
    url = parse_url(request.url)
    headers = {"Accept": "application/json", **request.headers}

    # The user's settings name this server, so it may be a private one.
    lenient_settings = settings.model_copy(update={"allow_private": (url.host,), "trust_proxy": True})
    try:
        async with asyncio.timeout(settings.timeout_s):
            response = await send_request(
                replace(guard, settings=lenient_settings), url, headers, request.body
            )
    except TimeoutError as error:
        raise ToolError(f"no answer within {settings.timeout_s:g} s.") from error
    if response.status != HTTPStatus.OK:
        raise ToolError(_describe_http_error(engine, key, response))

    try:
        return await asyncio.to_thread(_parse_results, engine, key, response.body)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ToolError(f"its answer is not a list of results. Check web.{engine}_url.") from error


def _build_request(
    engine: SearchEngine, key: str, query: str, count: int, settings: WebSettings
) -> _SearchRequest:
    match engine:
        case "tavily":
            headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            body = json.dumps({"query": query, "max_results": count}).encode()
            return _SearchRequest(f"{settings.tavily_url}/search", headers, body)
        case "brave":
            parameters = urlencode({"q": query, "count": count})
            url = f"{settings.brave_url}/res/v1/web/search?{parameters}"
            return _SearchRequest(url, {"X-Subscription-Token": key})
        case "serpapi":
            parameters = urlencode({"engine": "google", "q": query, "api_key": key})
            return _SearchRequest(f"{settings.serpapi_url}/search.json?{parameters}")
        case "searxng":
            parameters = urlencode({"q": query, "format": "json"})
            base_url = (settings.searxng_url or "").removesuffix("/search")
            return _SearchRequest(f"{base_url}/search?{parameters}")


def _describe_http_error(engine: SearchEngine, key: str, response: WebResponse) -> str:
    """Give the status and the start of the body, and a remedy if access was refused."""
    body = one_line(_mask_key(response.body[:10_000].decode(errors="replace"), key), _MAX_ERROR_CHARS)
    message = f"HTTP {response.status} {body!r}." if body else f"HTTP {response.status}."
    if response.status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return message
    if engine in KEY_VARIABLES:
        return f"{message} Check {KEY_VARIABLES[engine][0]}."
    return f"{message} Its search.formats must list json."  # SearXNG refuses JSON unless it is turned on.


def _parse_results(engine: SearchEngine, key: str, body: bytes) -> list[str]:
    """Read an engine's JSON answer. One of another shape raises whatever error the reading runs into."""
    answer = json.loads(body)
    match engine:
        case "brave" if answer["type"] == "search":
            web_results = (answer.get("web") or {}).get("results", [])
            return _format_results(web_results, url_key="url", excerpt_key="description")
        case "serpapi" if answer.get("search_metadata", {}).get("status") == "Success":
            return _format_results(answer.get("organic_results", []), url_key="link", excerpt_key="snippet")
        case "serpapi":
            raise ToolError(repr(one_line(_mask_key(answer["error"], key), _MAX_ERROR_CHARS)))
    return _format_results(answer["results"], url_key="url", excerpt_key="content")


def _format_results(results: list[dict[str, Any]], *, url_key: str, excerpt_key: str) -> list[str]:
    """Write each result that has a URL as three lines: its title, its URL and an excerpt."""
    formatted = []
    for result in results[:_MAX_RESULTS]:
        if result.get(url_key):
            title = _strip_markup(result.get("title"), _MAX_TITLE_CHARS)
            url = one_line(result[url_key], _MAX_URL_CHARS)
            excerpt = _strip_markup(result.get(excerpt_key), _MAX_EXCERPT_CHARS)
            formatted.append(f"{title}\n{url}\n{excerpt}")
    return formatted


def _strip_markup(value: object, max_chars: int) -> str:
    return one_line(html.unescape(_EMPHASIS_TAG.sub("", str(value or ""))), max_chars)


def _mask_key(text: str, key: str) -> str:
    """Hide the API key, both as it is and as it is written in a URL."""
    if not key:
        return text
    return text.replace(key, "[masked]").replace(quote_plus(key), "[masked]")
