"""Waits for one reply, and gives up on a model that takes too long to begin or falls silent."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from agent.base.errors import ModelError
from agent.config.settings import Limits
from agent.models.interface import Delta, Model, Notify
from agent.models.text_calls.markup_filter import MarkupFilter
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.cancellation import uninterrupted

_TICK_S = 0.25
_REMARKABLE_SILENCE_S = 30


async def _nothing(*_: object) -> None:
    pass


async def await_reply(
    model: Model,
    request: ModelRequest,
    limits: Limits,
    tell: Notify,
    on_delta: Callable[[Delta], Awaitable[None]] = _nothing,
    on_tick: Callable[[], Awaitable[None]] = _nothing,
    *,
    reads_calls: bool = True,
) -> Reply:
    """Thinking that the model writes as text comes out as thought, and with `reads_calls`, calls as calls.

    `on_tick` is called a few times a second, whether or not anything arrives. Raises ModelError.
    """
    heard, setting, has_remarked = time.monotonic(), "model_first_token_s", False

    async def listen() -> Reply:
        nonlocal heard, setting
        markup = MarkupFilter(request.tools if reads_calls else ())
        async with aclosing(model.stream(request)) as stream:
            async for item in stream:
                heard = math.inf  # a slow editor is not the model's silence
                setting = "model_idle_s"
                if isinstance(item, Reply):
                    deltas, reply = markup.finish(item)
                    for delta in deltas:
                        await on_delta(delta)
                    return reply

                for delta in markup.feed(item):
                    await on_delta(delta)
                heard = time.monotonic()
        raise ModelError(f"{model.name} gave no reply. Try again.", "passing")

    listening = asyncio.create_task(listen())
    try:
        while not (await asyncio.wait([listening], timeout=_TICK_S))[0]:
            silence_s, limit_s = time.monotonic() - heard, getattr(limits, setting)
            if silence_s > limit_s:
                raise ModelError(
                    f"{model.name} sent nothing for {limit_s:g} s. Try again, or raise limits.{setting}.",
                    "passing",
                )
            if silence_s > _REMARKABLE_SILENCE_S and not has_remarked:
                has_remarked = True
                detail = f"It has sent nothing for {silence_s:.0f} s, and may take up to {limit_s:g} s."
                tell(Notice("info", f"Waiting for {model.name}", detail))
            await on_tick()
        return listening.result()
    finally:
        if not listening.done():
            listening.cancel()
            with suppress(asyncio.CancelledError):
                await uninterrupted(asyncio.gather(listening, return_exceptions=True))
