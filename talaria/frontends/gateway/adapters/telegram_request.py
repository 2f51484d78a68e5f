"""Lets python-telegram-bot send its requests through Talaria's HTTP client."""

import httpx2
from telegram.error import NetworkError
from telegram.request import BaseRequest, RequestData

from tools.network.client import make_client


class TelegramRequest(BaseRequest):
    """The library's transport interface. Use it with `async with`, which closes its connections."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._client = make_client()

    @property
    def read_timeout(self) -> float:
        return self._timeout_s

    async def initialize(self) -> None:
        """Do nothing, since the client connects when it is first used."""

    async def shutdown(self) -> None:
        await self._client.aclose()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: object = None,
        write_timeout: object = None,
        connect_timeout: object = None,
        pool_timeout: object = None,
    ) -> tuple[int, bytes]:
        """Send a request, and return its status and body. Only the read timeout can be overridden."""
        read_s = read_timeout if isinstance(read_timeout, int | float) else self._timeout_s
        try:
            response = await self._client.request(
                method,
                url,
                data=request_data.json_parameters if request_data else None,
                files=request_data.multipart_data if request_data else None,
                timeout=httpx2.Timeout(self._timeout_s, read=read_s),
            )
        except httpx2.HTTPError as error:
            raise NetworkError(str(error) or type(error).__name__) from error
        return response.status_code, response.content
