"""A relay in front of a Chat Completions server, which adds up the tokens that the server reports."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from sessions.ledger.values import Usage

MAX_REQUEST_BYTES = 64 * 2**20
FORWARDED_HEADERS = ("Accept", "Authorization", "Content-Type")


class Relay:
    """Requests and replies pass through unchanged."""

    def __init__(self, server_url: str, client: aiohttp.ClientSession) -> None:
        self.url = ""
        self.completions = 0
        self.usages: list[Usage] = []  # a reply that was cut short has none
        self.failure = ""  # of the latest completion
        self._server_url = server_url.rstrip("/")
        self._client = client

    async def forward(self, request: web.Request) -> web.StreamResponse:
        is_completion = request.path.endswith("/chat/completions")
        if is_completion:
            self.completions += 1
            self.failure = ""

        try:
            reply = await self._client.request(
                request.method,
                self._server_url + request.path_qs.removeprefix("/v1"),
                headers={
                    name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers
                },
                data=await request.read(),
            )
        except aiohttp.ClientError as error:
            self.failure = f"The model server cannot be reached: {error}"
            raise web.HTTPBadGateway(text=self.failure) from error

        response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
        body = bytearray()
        try:
            async with reply:
                await response.prepare(request)
                async for data in reply.content.iter_any():
                    body += data
                    await response.write(data)
        finally:  # a client may hang up as soon as it has the last event
            if is_completion:
                self._record(reply, body.decode(errors="replace"))
        return response

    def _record(self, reply: aiohttp.ClientResponse, body: str) -> None:
        if not reply.ok:
            self.failure = f"The model server answered {reply.status}: {body[:300]}"
            return
        if reply.content_type == "text/event-stream":
            documents = [line.removeprefix("data:") for line in body.split("\n") if line.startswith("data:")]
        else:
            documents = [body]
        usages = [usage for usage in map(_usage_in, documents) if usage]
        if usages:
            self.usages.append(usages[-1])  # some servers send a running total in every event


@asynccontextmanager
async def open_relay(server_url: str) -> AsyncIterator[Relay]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as client:
        relay = Relay(server_url, client)
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_route("*", "/v1/{path:.*}", relay.forward)
        # When the peer hangs up, so must the relay, or the model would go on at the next task's expense.
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            relay.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            yield relay
        finally:
            await runner.cleanup()


def _usage_in(document: str) -> Usage | None:
    try:
        parsed = json.loads(document)
    except ValueError:
        return None
    match parsed:
        case {"usage": {"prompt_tokens": int(input_tokens), "completion_tokens": int(output_tokens)}}:
            return Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return None
