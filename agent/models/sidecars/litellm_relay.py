"""`litellm_relay.py PROVIDER` serves LiteLLM as Chat Completions on loopback, and prints its port.

It also serves /transcription, /speech and /image, each with one JSON answer.

LiteLLM takes seconds to import, blocks, prints, and reads the environment. In a process of its own none of
that touches Talaria, and signing in can be cancelled. It imports none of Talaria's packages.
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
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import truststore
from aiohttp import ClientError, ClientSession, web

Json = dict[str, Any]

_PROVIDERS_WITH_SIGN_IN = ("github_copilot", "chatgpt")
# LiteLLM downloads each of these data files unless it is told to use the copy that it came with.
_BUNDLED_DATA = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
# Talaria has its own retries and time limits.
_CALL_OPTIONS = {"drop_params": True, "max_retries": 0, "timeout": 86_400}
_REASONING_FIELDS = ("thinking_blocks", "reasoning_items")
# A finish reason that means failure, such as MALFORMED_FUNCTION_CALL.
_FAILED_REASON = re.compile(r"(?i)\w*(malformed|error|unexpected|too_many|missing)\w*")
# The words of Talaria's loopback proxy, or of TLS, about a bad proxy or certificate.
_NETWORK_SETUP_PROBLEM = re.compile(r"Talaria says <[^>\n]+>|certificate verify failed: .+")
_MAX_REQUEST_BYTES = 2**30
_MAX_IMAGE_BYTES = 40_000_000
_MIN_KEY_CHARS = 8  # Anything shorter is a placeholder, which need not be hidden.


@dataclass(frozen=True)
class _ErrorResponse:
    status: int
    message: str
    headers: dict[str, str] = field(default_factory=dict)

    def body(self) -> Json:
        return {"error": {"message": self.message, "code": self.status}}


@dataclass(frozen=True)
class _RelayServer:
    litellm: Any  # The litellm module.
    internals: Any  # The litellm_internals module.
    key: str  # Every request must carry this, so that no other program on the machine can use the server.

    async def serve_forever(self) -> None:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_post("/chat/completions", self._handle)
        app.router.add_post("/{job:transcription|speech|image}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await runner.setup()

        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener).start()
        print(f"talaria-port {listener.getsockname()[1]}", flush=True)
        await asyncio.Event().wait()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        """Answer one request. An error is sent as the response, or as an event once the stream has begun."""
        authorization = request.headers.get("Authorization", "")
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self.key}".encode()):
            return web.Response(status=HTTPStatus.FORBIDDEN)

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            arguments = await request.json()
            if job := request.match_info.get("job"):
                return web.json_response(await self._run_media_job(job, arguments))
            async for chunk in self._stream_chat(arguments):
                await response.prepare(request)
                await response.write(_as_event(chunk))
            await response.write(b"data: [DONE]\n\n")
        except Exception as error:  # noqa: BLE001 - reported to Talaria
            failure = _error_response(error)
            if not response.prepared:
                return web.json_response(failure.body(), status=failure.status, headers=failure.headers)
            with suppress(ConnectionError):
                await response.write(_as_event(failure.body()))
        return response

    async def _stream_chat(self, arguments: Json) -> AsyncIterator[Json]:
        """Yield LiteLLM's chunks, and at last `{"kept": ...}`: the fields to send back in later requests."""
        finish_reasons = self.internals.record_finish_reasons()
        stream = await self.litellm.acompletion(**arguments, **_CALL_OPTIONS)
        chunks = []
        try:
            async for chunk in stream:
                chunks.append(chunk)
                yield _as_json(chunk)
        finally:
            await stream.aclose()

        if not self.internals.provider_ended_stream(stream):
            raise ConnectionError("The stream ended before the reply was complete")
        if failed_reason := _FAILED_REASON.search(" ".join(finish_reasons)):
            raise ConnectionError(f"It stopped with the reason {failed_reason[0]}")

        whole_reply = self.litellm.stream_chunk_builder(chunks)
        yield {"kept": _fields_to_send_back(_as_json(whole_reply.choices[0].message))}

    async def _run_media_job(self, job: str, arguments: Json) -> Json:
        """Transcribe, speak or draw. The answer has `text`, `data` in base64, and `usage`."""
        arguments |= _CALL_OPTIONS
        text = ""
        data = ""
        if job == "transcription":
            arguments["file"] = (f"speech.{arguments.pop('form')}", base64.b64decode(arguments["file"]))
            result = await self.litellm.atranscription(**arguments)
            text = result.text if isinstance(result.text, str) else ""
        elif job == "speech":
            result = await self.litellm.aspeech(**arguments)
            data = base64.b64encode(result.content).decode()
        else:
            result = await self.litellm.aimage_generation(**arguments)
            if result.data:
                text, data = await _link_and_data_of(result.data[0], arguments)
        return {"text": text, "data": data, "usage": _media_usage(result)}


def _as_json(litellm_object: Any) -> Json:
    fields: Json = litellm_object.model_dump(mode="json", exclude_none=True, warnings=False)
    return fields


def _as_event(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def _fields_to_send_back(message: Json) -> Json:
    """The reasoning and the signatures in a whole reply, which the model needs in later requests."""
    fields = {name: message[name] for name in _REASONING_FIELDS if message.get(name)}
    provider_fields = message.get("provider_specific_fields") or {}
    if signatures := provider_fields.get("thought_signatures"):
        fields["provider_specific_fields"] = {"thought_signatures": signatures}
    return fields


def _media_usage(result: Any) -> Json:
    usage = getattr(result, "usage", None)
    return {
        "input_tokens": getattr(usage, "input_tokens", None) or 0,
        "output_tokens": getattr(usage, "output_tokens", None) or 0,
        # LiteLLM gives a cost of 0 when it does not know the price.
        "cost_usd": result.hidden_params.get("response_cost") or None,
    }


async def _link_and_data_of(image: Any, arguments: Json) -> tuple[str, str]:
    """The URL of a generated image, with the key hidden, and its bytes in base64. Either may be empty."""
    link = image.url or ""
    data = image.b64_json or ""
    if link.startswith("data:"):
        data = data or link.partition(",")[2]
        link = ""
    if not data:
        data = await _download_image(link, arguments.get("api_base", ""))

    key = arguments.get("api_key", "")
    if len(key) >= _MIN_KEY_CHARS:
        link = link.replace(key, "***")
    return link, data


async def _download_image(url: str, provider_url: str) -> str:
    """The image at a provider's link in base64, or "" if it cannot be had. No key goes with the request."""
    is_https = url.startswith("https://")
    data = bytearray()
    with suppress(ClientError, ValueError, TimeoutError):
        if not is_https and _scheme_and_host(url) != _scheme_and_host(provider_url):
            return ""
        async with (
            ClientSession(trust_env=is_https) as client,
            client.get(url, allow_redirects=False, ssl=ssl.create_default_context()) as response,
        ):
            async for piece in response.content.iter_any():
                data += piece
                if len(data) > _MAX_IMAGE_BYTES:
                    return ""
            if response.status == HTTPStatus.OK:
                return base64.b64encode(data).decode()
    return ""


def _scheme_and_host(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def _error_response(error: Exception) -> _ErrorResponse:
    """Turn an exception of LiteLLM's into the status, message and headers that its provider sent."""
    # Of a bad proxy or certificate, LiteLLM may say only "Connection error", but the error's causes say more.
    error_with_causes = "".join(traceback.format_exception(error))
    if setup_problem := _NETWORK_SETUP_PROBLEM.search(error_with_causes):
        return _ErrorResponse(HTTPStatus.BAD_GATEWAY, setup_problem[0])

    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    is_error_status = isinstance(status, int) and 400 <= status < 600
    if status is None or not is_error_status:
        status = HTTPStatus.INTERNAL_SERVER_ERROR
    message = str(error).partition("\nTraceback")[0]
    if isinstance(error, ImportError) or "No module named" in message:
        status = HTTPStatus.UNAUTHORIZED
        message += ". Install it in Talaria's environment"
    return _ErrorResponse(status, message, _retry_headers(error))


def _retry_headers(error: Exception) -> dict[str, str]:
    """The Retry-After headers of the provider's response that caused `error`."""
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    return {name: str(value) for name, value in headers.items() if name.lower().startswith("retry-after")}


def _import_litellm() -> Any:
    """Import LiteLLM, set up so that it downloads nothing, reports nothing and reads no .env file."""
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # Otherwise it loads any .env that it finds.
    for name in _BUNDLED_DATA:
        os.environ[f"LITELLM_LOCAL_{name}"] = "True"
    truststore.inject_into_ssl()  # Otherwise it would not trust the system's certificates.

    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = True
    litellm.telemetry = False
    litellm.disable_hf_tokenizer_download = True
    litellm.disable_copilot_system_to_assistant = True
    return litellm


def main(provider: str) -> None:
    key = os.environ.pop("TALARIA_RELAY_KEY")
    litellm = _import_litellm()

    sys.path.append(os.path.dirname(__file__))  # Talaria runs its scripts without their folder on the path.
    internals = importlib.import_module("litellm_internals")
    internals.install_finish_reason_recorder()
    if provider in _PROVIDERS_WITH_SIGN_IN:
        os.umask(0o077)  # Signing in stores a token, which only the user may read.
        internals.sign_in(provider)

    asyncio.run(_RelayServer(litellm, internals, key).serve_forever())


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception as error:  # noqa: BLE001 - reported to Talaria
        sys.exit(str(error))
