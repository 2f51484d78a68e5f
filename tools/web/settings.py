"""The `web` table of the settings."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveFloat, PositiveInt

from tools.base.errors import ToolError
from tools.base.limits import MIB
from tools.base.setting_types import ANY_CASE
from tools.network.addresses import parse_allowed_address, parse_url

SearchEngine = Literal["tavily", "brave", "serpapi", "searxng"]

# The environment variables that may hold each engine's API key. SearXNG needs none.
KEY_VARIABLES: Mapping[SearchEngine, tuple[str, ...]] = {
    "tavily": ("TAVILY_API_KEY",),
    "brave": ("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY"),
    "serpapi": ("SERPAPI_API_KEY", "SERPAPI_KEY"),
}


def _check_allowed_address(text: str) -> str:
    parse_allowed_address(text)
    return text


def _normalize_base_url(text: str) -> str:
    """Check a URL, and remove its query and final slash so that a path can be appended."""
    try:
        return str(parse_url(text)).partition("?")[0].rstrip("/")
    except ToolError as error:
        raise ValueError(str(error).removesuffix(".")) from error


_BaseUrl = Annotated[str, AfterValidator(_normalize_base_url)]
_AnyCaseEngine = Annotated[SearchEngine, ANY_CASE]


class WebSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    allow_private: tuple[Annotated[str, AfterValidator(_check_allowed_address)], ...] = ()
    """Private addresses that may be reached, such as `localhost:3000`, `wiki.corp` or `10.0.0.0/8`."""

    trust_proxy: bool = False
    """Whether host names are handed to the environment's proxy, without checking where they lead."""

    timeout_s: PositiveFloat = 30
    """The seconds allowed for one fetch with its parsing, one search service, or one browser action."""

    fetch_bytes: PositiveInt = 10 * MIB
    """The size of one response, both before and after decompression."""

    search: tuple[_AnyCaseEngine, ...] = ("tavily", "brave", "serpapi", "searxng")
    """The search services to ask, in order. Those that lack a key or an address are skipped."""

    tavily_url: _BaseUrl = "https://api.tavily.com"
    """The base URL of Tavily. Its key is read from `TAVILY_API_KEY`."""

    brave_url: _BaseUrl = "https://api.search.brave.com"
    """The base URL of Brave Search. Its key is read from `BRAVE_API_KEY` or `BRAVE_SEARCH_API_KEY`."""

    serpapi_url: _BaseUrl = "https://serpapi.com"
    """The base URL of SerpApi. Its key is read from `SERPAPI_API_KEY` or `SERPAPI_KEY`."""

    searxng_url: _BaseUrl | None = None
    """The base URL of a SearXNG instance, which may be private."""

    browser: str | None = None
    """The browser's full path, or its name on `PATH`. By default Talaria looks for
    Chrome, Chromium or Edge.
    """
