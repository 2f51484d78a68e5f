"""Transcription, speech and images from a provider, by way of the LiteLLM process."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, Literal

from agent.base.errors import ModelError
from agent.config.settings import Settings
from agent.models.catalogue import ModelCatalogue
from agent.models.interface import Notify
from sessions.ledger.values import Usage

NO_PRICE_REMEDY = "LiteLLM has no price for it. Choose another model, or remove the budget."
_TIMEOUT_S = 600


@dataclass(frozen=True)
class MediaResult:
    text: str  # A transcript, or the link to an image.
    data: bytes  # Audio or an image. It is empty if none could be read.
    usage: Usage


@dataclass(frozen=True)
class MediaClient:
    catalogue: ModelCatalogue
    # These are never a project's settings, so that no project can send a recording elsewhere, trusted or not.
    user_settings_for: Callable[[str], Awaitable[Settings]]

    async def request(
        self, notify: Notify, job: Literal["transcription", "speech", "image"], name: str, **fields: Any
    ) -> MediaResult:
        """Send one request to the model `name`. It is never retried, since each try may be paid for."""
        settings = await self.user_settings_for(name)
        async with self.catalogue.media_endpoint(name, settings, notify) as (endpoint, routing_fields):
            body = await asyncio.to_thread(_encode_request, fields | routing_fields)
            try:
                async with (
                    asyncio.timeout(_TIMEOUT_S),
                    aclosing(endpoint.stream_events(f"/{job}", body)) as events,
                ):
                    [answer] = await anext(events)
            except TimeoutError as error:
                raise endpoint.make_error(f"gave no {job} within {_TIMEOUT_S} seconds. Try again.") from error
        return await asyncio.to_thread(_decode_result, name, answer)


def _encode_request(fields: dict[str, Any]) -> bytes:
    """The fields as JSON, with bytes in base64. Those that are None are left out."""
    given = {key: value for key, value in fields.items() if value is not None}
    return json.dumps(given, default=lambda data: base64.b64encode(data).decode()).encode()


def _decode_result(name: str, answer: bytes) -> MediaResult:
    """Read the JSON with which the LiteLLM relay has answered. Raises ModelError."""
    try:
        result = json.loads(answer)
        data = b""
        with suppress(ValueError):  # Data that cannot be read was still paid for, so the usage is returned.
            data = base64.b64decode(result["data"])
        return MediaResult(result["text"], data, Usage.model_validate(result["usage"]))
    except ValueError as error:
        raise ModelError(f"What {name} sent is too large or cannot be read.") from error
