"""Applies the user's proxy and certificates to libraries that cannot use Talaria's HTTP client."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent.runtime.plugin_interfaces.chat_adapter import (
    ChatError,
    TryLaterError,
)
from tools.base.errors import ToolError
from tools.network.addresses import parse_url
from tools.network.bridge import bridge_url, explain_setup_failure
from tools.network.certificates import make_tls_context
from tools.network.errors import NetworkSetupError
from tools.network.proxies import Proxies


@asynccontextmanager
async def proxy_and_tls_for(server: str) -> AsyncIterator[tuple[str | None, ssl.SSLContext]]:
    """Yield the proxy URL, or None, and the TLS context with which a library should reach `server`."""
    try:
        url = parse_url(server)
        proxy = Proxies(os.environ).choose(url.scheme, url.host, url.port)
        tls = await asyncio.to_thread(make_tls_context, os.environ)
    except (ToolError, NetworkSetupError) as error:
        raise ChatError(str(error)) from None

    if not proxy:
        yield None, tls
        return
    async with bridge_url(os.environ) as bridge:
        yield bridge, tls


def unreachable_error(platform: str, error: Exception) -> TryLaterError:
    """Describe a library's connection error. Its own words are left out, since they may hold a token."""
    if explanation := explain_setup_failure(str(error), os.environ):
        return TryLaterError(f"{platform} is out of reach. {explanation}")
    return TryLaterError(f"{platform} is out of reach ({type(error).__name__}).")
