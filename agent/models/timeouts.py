"""Waits for one reply, and gives up on a model that takes too long to begin or falls silent."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from agent.base.errors import ModelError
from agent.config.tables.limits import Limits
from agent.models.interface import Delta, Model, Notify
from agent.models.text_calls.markup_filter import MarkupFilter
from agent.transcript.events import Notice
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Reply
from tools.base.cancellation import uninterrupted

OnDelta = Callable[[Delta], Awaitable[None]]

_TICK_S = 0.25
_SILENCE_WORTH_A_NOTICE_S = 30


class _SilenceTimer:
    """Measures how long a model has sent nothing."""

    def __init__(self, model_name: str, limits: Limits, notify: Notify) -> None:
        self._model_name = model_name
        self._limits = limits
        self._notify = notify
        self._silent_since: float | None = time.monotonic()
        self._has_reply_begun = False
        self._has_notified = False

    def pause(self) -> None:
        """Call this when something arrives. The time that it takes to show is not the model's silence."""
        self._silent_since = None
        self._has_reply_begun = True

    def restart(self) -> None:
        self._silent_since = time.monotonic()

    def check(self) -> None:
        """Raise ModelError if the silence has passed its limit. The user is told once about a long one."""
        if self._silent_since is None:
            return
        silence_s = time.monotonic() - self._silent_since
        setting = "model_idle_s" if self._has_reply_begun else "model_first_token_s"
        limit_s = getattr(self._limits, setting)

        if silence_s > limit_s:
            raise ModelError(
                f"{self._model_name} sent nothing for {limit_s:g} s. Try again, or raise limits.{setting}.",
                "passing",
            )
        if silence_s > _SILENCE_WORTH_A_NOTICE_S and not self._has_notified:
            self._has_notified = True
            detail = f"It has sent nothing for {silence_s:.0f} s, and may take up to {limit_s:g} s."
            self._notify(Notice("info", f"Waiting for {self._model_name}", detail))


async def _do_nothing(*_: object) -> None:
    pass


async def await_reply(
    model: Model,
    request: ModelRequest,
    limits: Limits,
    notify: Notify,
    on_delta: OnDelta = _do_nothing,
    on_tick: Callable[[], Awaitable[None]] = _do_nothing,
    *,
    reads_calls: bool = True,
) -> Reply:
    """Send `request`, pass each delta to `on_delta`, and return the whole reply. Raises ModelError.

    Thinking that the model writes as text becomes thought. With `reads_calls`, calls that it writes as text
    become calls. `on_tick` is called a few times a second, whether or not anything arrives.
    """
    silence = _SilenceTimer(model.name, limits, notify)
    markup = MarkupFilter(request.tools if reads_calls else ())
    reading = asyncio.create_task(_read_reply(model, request, markup, silence, on_delta))
    try:
        while True:
            done, _ = await asyncio.wait([reading], timeout=_TICK_S)
            if done:
                return reading.result()
            silence.check()
            await on_tick()
    finally:
        if not reading.done():
            reading.cancel()
            with suppress(asyncio.CancelledError):
                await uninterrupted(asyncio.gather(reading, return_exceptions=True))


async def _read_reply(
    model: Model, request: ModelRequest, markup: MarkupFilter, silence: _SilenceTimer, on_delta: OnDelta
) -> Reply:
    """Stream the model's reply through `markup` to `on_delta`, and restart `silence` after each piece."""
    async with aclosing(model.stream(request)) as stream:
        async for item in stream:
            silence.pause()
            if isinstance(item, Reply):
                last_deltas, reply = markup.finish(item)
                for delta in last_deltas:
                    await on_delta(delta)
                return reply

            for delta in markup.feed(item):
                await on_delta(delta)
            silence.restart()
    raise ModelError(f"{model.name} gave no reply. Try again.", "passing")
