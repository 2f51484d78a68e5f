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
    trust_proxy: bool = False
    timeout_s: PositiveFloat = 30
    fetch_bytes: PositiveInt = 10 * MIB
    search: tuple[_AnyCaseEngine, ...] = ("tavily", "brave", "serpapi", "searxng")
    tavily_url: _BaseUrl = "https://api.tavily.com"
    brave_url: _BaseUrl = "https://api.search.brave.com"
    serpapi_url: _BaseUrl = "https://serpapi.com"
    searxng_url: _BaseUrl | None = None
    browser: str | None = None
