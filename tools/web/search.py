"""Asks one search service after another until one answers."""

import asyncio
import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote_plus, urlencode

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.network.addresses import parse_url
from tools.web.address_guard import AddressGuard
from tools.web.guarded_request import Response, send_request
from tools.web.settings import KEY_VARIABLES, Engine, WebSettings
from tools.web.untrusted_text import as_data, one_line

_EMPHASIS = re.compile(r"</?(strong|b|em)>")


@dataclass(frozen=True)
class _Request:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None


async def search(
    query: str, count: int, chain: Sequence[tuple[Engine, str]], guard: AddressGuard
) -> ToolOutcome:
    """`chain` has each service with a key for it. One that finds nothing gives way to the next, too."""
    passed, has_answer = list[str](), False
    for engine, key in chain:
        try:
            hits = await _ask(engine, key, query, count, guard)
        except ToolError as error:
            passed.append(f"{engine} failed: {_masked(str(error), key)}")
            continue
        if hits:
            listed = "\n\n".join(f"{number}. {hit}" for number, hit in enumerate(hits[:count], 1))
            return ToolOutcome("\n".join([*passed, f"Results from {engine}.", as_data(_masked(listed, key))]))
        passed.append(f"{engine} found nothing.")
        has_answer = True
    return ToolOutcome(
        "\n".join(["Error: no search service answered."] * (not has_answer) + passed), ok=has_answer
    )


def _request(engine: Engine, key: str, query: str, count: int, settings: WebSettings) -> _Request:
    match engine:
        case "tavily":
            headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
            body = json.dumps({"query": query, "max_results": count}).encode()
            return _Request(f"{settings.tavily_url}/search", headers, body)
        case "brave":
            asked = urlencode({"q": query, "count": count})
            return _Request(f"{settings.brave_url}/res/v1/web/search?{asked}", {"X-Subscription-Token": key})
        case "serpapi":
            asked = urlencode({"engine": "google", "q": query, "api_key": key})
            return _Request(f"{settings.serpapi_url}/search.json?{asked}")
        case "searxng":
            base = (settings.searxng_url or "").removesuffix("/search")
            return _Request(f"{base}/search?{urlencode({'q': query, 'format': 'json'})}")


async def _ask(engine: Engine, key: str, query: str, count: int, guard: AddressGuard) -> list[str]:
    if not re.fullmatch(r"[!-~]*", key):
        raise ToolError("its key holds a space or a character that no key has.")
    settings = guard.settings
    request = _request(engine, key, query, count, settings)
    url = parse_url(request.url)
    # The user named this server, so it may be a private one.
    own = settings.model_copy(update={"allow_private": (url.host,), "trust_proxy": True})
    headers = {"Accept": "application/json", **request.headers}
    try:
        async with asyncio.timeout(settings.timeout_s):
            response = await send_request(replace(guard, settings=own), url, headers, request.body)
    except TimeoutError as error:
        raise ToolError(f"no answer within {settings.timeout_s:g} s.") from error
    if response.status != 200:
        raise ToolError(_refusal(engine, key, response))
    try:
        return await asyncio.to_thread(_hits, engine, key, response.body)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ToolError(f"its answer is not a list of results. Check web.{engine}_url.") from error


def _refusal(engine: Engine, key: str, response: Response) -> str:
    said = one_line(_masked(response.body[:10_000].decode(errors="replace"), key), 200)
    remedy = ""
    if response.status in (401, 403):
        is_keyed = engine in KEY_VARIABLES
        remedy = f" Check {KEY_VARIABLES[engine][0]}." if is_keyed else " Its search.formats must list json."
    return f"HTTP {response.status}" + f" {said!r}" * bool(said) + f".{remedy}"


def _hits(engine: Engine, key: str, body: bytes) -> list[str]:
    answer = json.loads(body)
    match engine:
        case "brave" if answer["type"] == "search":
            return _listed((answer.get("web") or {}).get("results", []), "url", "description")
        case "serpapi" if answer.get("search_metadata", {}).get("status") == "Success":
            return _listed(answer.get("organic_results", []), "link", "snippet")
        case "serpapi":
            raise ToolError(repr(one_line(_masked(answer["error"], key), 200)))
    return _listed(answer["results"], "url", "content")


def _listed(results: list[dict[str, Any]], link: str, summary: str) -> list[str]:
    def words(value: object, most: int) -> str:
        return one_line(html.unescape(_EMPHASIS.sub("", str(value or ""))), most)

    return [
        f"{words(each.get('title'), 200)}\n{one_line(each[link], 2_000)}\n{words(each.get(summary), 1_000)}"
        for each in results[:100]
        if each.get(link)
    ]


def _masked(text: str, key: str) -> str:
    return text.replace(key, "[masked]").replace(quote_plus(key), "[masked]") if key else text
