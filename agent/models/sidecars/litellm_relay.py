"""`litellm_relay.py PROVIDER` serves LiteLLM as Chat Completions on loopback, and prints its port.

It also serves /transcription, /speech and /image, each with one JSON answer.

LiteLLM takes seconds to import, blocks, prints, and reads the environment. In a process of its own none of
that touches Talaria, and signing in can be cancelled. It imports nothing of Talaria's.
"""

import asyncio
import base64
import hmac
import importlib
import json
import os
import re
import socket
import ssl
import sys
import traceback
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import truststore
from aiohttp import ClientError, ClientSession, web

Json = dict[str, Any]

_SIGN_INS = ("github_copilot", "chatgpt")  # which work only before an event loop runs
_KEPT = ("thinking_blocks", "reasoning_items")
_FAILED = re.compile(r"(?i)\w*(malformed|error|unexpected|too_many|missing)\w*")
_SETUP_FAULT = re.compile(r"Talaria says <[^>\n]+>|certificate verify failed: .+")
_LARGEST_REQUEST_BYTES = 2**30
_LARGEST_IMAGE_BYTES = 40_000_000
_SHORTEST_KEY = 8
_LONGEST_REPLY_S = 86_400  # Talaria has its own limits


_reasons: ContextVar[list[str]] = ContextVar("reasons")


class _WatchedReasons(dict[str, str]):
    """LiteLLM's table of reasons for ending. It turns failures into "stop", so lookups are noted."""

    def get(self, reason: str, default: Any = None) -> Any:
        _reasons.get([]).append(str(reason))
        return super().get(reason, default)


async def _chunks(litellm: Any, request: Json) -> AsyncIterator[Json]:
    """LiteLLM's own, and then the fields of the whole reply that have to go back to the model."""
    _reasons.set(reasons := list[str]())
    stream = await litellm.acompletion(**request, drop_params=True, max_retries=0, timeout=_LONGEST_REPLY_S)
    chunks = []
    try:
        async for chunk in stream:
            chunks.append(chunk)
            yield chunk.model_dump(mode="json", exclude_none=True, warnings=False)
    finally:
        await stream.aclose()
    # LiteLLM ends a stream that was cut as if the model had finished.
    if not (stream.received_finish_reason or stream.intermittent_finish_reason):
        raise ConnectionError("The stream ended before the reply was complete")
    if failure := _FAILED.search(" ".join(reasons)):
        raise ConnectionError(f"It stopped with the reason {failure[0]}")
    whole = litellm.stream_chunk_builder(chunks)
    message = whole.choices[0].message.model_dump(mode="json", exclude_none=True, warnings=False)
    kept = {key: message[key] for key in _KEPT if message.get(key)}
    if signatures := (message.get("provider_specific_fields") or {}).get("thought_signatures"):
        kept["provider_specific_fields"] = {"thought_signatures": signatures}
    yield {"kept": kept}


async def _make(litellm: Any, job: str, request: Json) -> Json:
    request |= {"drop_params": True, "max_retries": 0, "timeout": _LONGEST_REPLY_S}
    text, data = "", ""
    if job == "transcription":
        request["file"] = (f"speech.{request.pop('form')}", base64.b64decode(request["file"]))
        made = await litellm.atranscription(**request)
        text = made.text if isinstance(made.text, str) else ""
    elif job == "speech":
        made = await litellm.aspeech(**request)
        data = base64.b64encode(made.content).decode()
    else:
        made = await litellm.aimage_generation(**request)
        if made.data:
            text, data = made.data[0].url or "", made.data[0].b64_json or ""
            if text.startswith("data:"):
                text, data = "", data or text.partition(",")[2]
            data = data or await _linked(text, request.get("api_base", ""))
            if len(key := request.get("api_key", "")) >= _SHORTEST_KEY:
                text = text.replace(key, "***")
    used = getattr(made, "usage", None)
    usage = {name: getattr(used, name, None) or 0 for name in ("input_tokens", "output_tokens")}
    cost = made._hidden_params.get("response_cost") or None  # it gives 0 for a price that it lacks
    return {"text": text, "data": data, "usage": {**usage, "cost_usd": cost}}


async def _linked(url: str, server: str) -> str:
    """The image at a provider's link, or '' if it cannot be had. No key goes with the request."""
    data = bytearray()
    with suppress(ClientError, ValueError, TimeoutError):
        if url.startswith("https://") or urlsplit(url)[:2] == urlsplit(server)[:2]:
            async with (
                ClientSession(trust_env=url.startswith("https://")) as client,
                client.get(url, allow_redirects=False, ssl=ssl.create_default_context()) as response,
            ):
                async for piece in response.content.iter_any():
                    data += piece
                    if len(data) > _LARGEST_IMAGE_BYTES:
                        return ""
                return base64.b64encode(data).decode() if response.status == 200 else ""
    return ""


def _failure(error: Exception) -> tuple[int, Json, dict[str, str]]:
    # LiteLLM may say no more than "Connection error" of a bad proxy or certificate, but its causes do.
    if setup_fault := _SETUP_FAULT.search("".join(traceback.format_exception(error))):
        return 502, {"error": {"message": setup_fault[0], "code": 502}}, {}

    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    status = status if isinstance(status, int) and 400 <= status < 600 else 500
    message = str(error).partition("\nTraceback")[0]
    if isinstance(error, ImportError) or "No module named" in message:
        status, message = 401, f"{message}. Install it in Talaria's environment"
    headers = getattr(error, "litellm_response_headers", None)
    headers = headers or getattr(getattr(error, "response", None), "headers", {})
    waits = {name: str(value) for name, value in headers.items() if name.lower().startswith("retry-after")}
    return status, {"error": {"message": message, "code": status}}, waits


async def _answer(litellm: Any, key: str, request: web.Request) -> web.StreamResponse:
    if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {key}".encode()):
        return web.Response(status=403)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        if job := request.match_info.get("job"):
            return web.json_response(await _make(litellm, job, await request.json()))
        async for chunk in _chunks(litellm, await request.json()):
            await response.prepare(request)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
    except Exception as error:  # noqa: BLE001 - reported to Talaria
        status, body, headers = _failure(error)
        if not response.prepared:
            return web.json_response(body, status=status, headers=headers)
        with suppress(ConnectionError):
            await response.write(f"data: {json.dumps(body)}\n\n".encode())
    return response


async def _serve(litellm: Any, key: str) -> None:
    async def answer(request: web.Request) -> web.StreamResponse:
        return await _answer(litellm, key, request)

    app = web.Application(client_max_size=_LARGEST_REQUEST_BYTES)
    app.router.add_post("/chat/completions", answer)
    app.router.add_post("/{job:transcription|speech|image}", answer)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    listening = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listening).start()
    print(f"talaria-port {listening.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


def main(provider: str) -> None:
    key = os.environ.pop("TALARIA_RELAY_KEY")
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # or it loads any .env that it finds
    for name in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    ):
        os.environ[f"LITELLM_LOCAL_{name}"] = "True"  # or it fetches them
    truststore.inject_into_ssl()  # or LiteLLM would not trust the system's store
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info, litellm.telemetry = True, False
    litellm.disable_hf_tokenizer_download = litellm.disable_copilot_system_to_assistant = True
    core: Any = importlib.import_module("litellm.litellm_core_utils.core_helpers")
    core._FINISH_REASON_MAP = _WatchedReasons(getattr(core, "_FINISH_REASON_MAP", {}))
    if provider in _SIGN_INS:
        os.umask(0o077)  # it stores a token
        importlib.import_module(f"litellm.llms.{provider}.authenticator").Authenticator().get_access_token()
    asyncio.run(_serve(litellm, key))


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception as error:  # noqa: BLE001 - reported to Talaria
        sys.exit(str(error))
