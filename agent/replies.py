"""Gets one reply from a model: shown as it streams, stored as it streams, and retried if it can be."""

import asyncio
import logging
import re
import uuid
from collections.abc import Set
from contextlib import aclosing, suppress

from agent.errors import ModelError
from agent.events import ModelSpoke, ModelThought, Notice
from agent.journal import Journal
from agent.models.contract import Delta, Model
from sessions.entries import Reply, Streamed
from tools.cancellation import uninterrupted

log = logging.getLogger(__name__)

_STORE_EVERY_S = 0.25
_FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 60


class _Draft:
    """The part of a streaming reply that is shown but not stored yet."""

    def __init__(self, journal: Journal) -> None:
        self.has_shown_text = False
        self._journal = journal
        self._unstored: list[Delta] = []

    def add(self, delta: Delta) -> None:
        self._unstored.append(delta)
        if delta.thought:
            self._journal.emit(ModelThought(delta.thought))
        if delta.text:
            self.has_shown_text |= bool(delta.text.strip())
            self._journal.emit(ModelSpoke(delta.text))

    async def store(self) -> None:
        deltas, self._unstored = self._unstored, []
        if deltas:
            text, thought = (
                "".join(delta.text for delta in deltas),
                "".join(delta.thought for delta in deltas),
            )
            await self._journal.record(Streamed(text=text, thought=thought))


async def get_reply(model: Model, journal: Journal, retries: int) -> Reply:
    """Raises ModelError, after `retries` more tries if the failure is a passing one."""
    attempt = 0
    while True:
        draft = _Draft(journal)
        try:
            reply = await _stream_and_store(model, journal, draft)
            break
        except ModelError as error:
            log.warning("%s failed: %s", model.name, error)
            wait_s = error.retry_after_s if error.retry_after_s is not None else _FIRST_WAIT_S * 2**attempt
            attempt += 1
            # Text that the user has seen cannot be taken back, and a new reply would repeat it.
            if not error.passing or draft.has_shown_text or attempt > retries or wait_s > _LONGEST_WAIT_S:
                raise
            journal.emit(
                Notice("warning", f"Retrying in {wait_s:.2g} s ({attempt} of {retries})", str(error))
            )
            await asyncio.sleep(wait_s)
    reply = _with_unique_ids(reply, journal.history.call_ids)
    await journal.record(reply)
    return reply


async def _stream_and_store(model: Model, journal: Journal, draft: _Draft) -> Reply:
    # Storing goes by the clock, not by the chunks, so that the last words before a stall are kept too.
    streaming = asyncio.create_task(_stream(model, journal, draft))
    try:
        while not (await asyncio.wait([streaming], timeout=_STORE_EVERY_S))[0]:
            await draft.store()
        return streaming.result()
    except BaseException:
        streaming.cancel()
        with suppress(asyncio.CancelledError):
            await uninterrupted(asyncio.gather(streaming, return_exceptions=True))
        await draft.store()
        raise


async def _stream(model: Model, journal: Journal, draft: _Draft) -> Reply:
    async with aclosing(model.stream(journal.history.conversation.request(model.name))) as stream:
        async for item in stream:
            if isinstance(item, Delta):
                draft.add(item)
                await journal.listeners_caught_up()
            elif item.text.strip() or item.calls or item.finish != "stop":
                return item
    raise ModelError(f"{model.name} gave an empty reply. Try again, or choose another model.", passing=True)


def _with_unique_ids(reply: Reply, used: Set[str]) -> Reply:
    """Some servers give no ids, or the same ones in every reply."""
    calls, taken = [], set[str]()
    for call in reply.calls:
        if call.id in used or call.id in taken or not re.fullmatch(r"[\w.:|-]{1,200}", call.id, re.ASCII):
            call = call.model_copy(update={"id": uuid.uuid4().hex[:9]})  # the one form that all servers take
        taken.add(call.id)
        calls.append(call)
    return reply.model_copy(update={"calls": tuple(calls)})
