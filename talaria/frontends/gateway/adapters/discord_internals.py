"""The only uses of discord.py's undocumented parts. pyproject.toml bounds its version because of them."""

import warnings
from dataclasses import dataclass

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "'audioop' is deprecated", DeprecationWarning)
    import discord
    from discord.gateway import DiscordWebSocket
    from discord.http import Route


@dataclass(frozen=True)
class DiscordGatewayInfo:
    """The address of Discord's WebSocket, and how many more sessions the bot may start today."""

    url: str
    sessions_left: int
    resets_in_s: float


async def fetch_gateway_info(client: discord.Client) -> DiscordGatewayInfo:
    _, url, limit = await client.http.get_bot_gateway()
    return DiscordGatewayInfo(url, limit["remaining"], limit["reset_after"] / 1000)


def set_api_server(server: str) -> None:
    """Send every client's HTTP requests to `server`. The library has no option for this."""
    Route.BASE = f"{server}/api/v10"


def set_gateway_url(url: str) -> None:
    """Make every client open its WebSocket at `url`. The library has no option for this."""
    url_class = type(DiscordWebSocket.DEFAULT_GATEWAY)
    DiscordWebSocket.DEFAULT_GATEWAY = url_class(url)
