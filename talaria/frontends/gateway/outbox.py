"""Empties one conversation's outbox, in order and no faster than its platform allows."""

import asyncio
import logging

from agent.base.errors import AgentError
from agent.base.plugin_calls import describe_plugin_error
from agent.features.voice.speech import SpeechEngine
from agent.host.host import Host
from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Outgoing, Span, TryLaterError
from agent.services.chats.markup import split_into_messages
from sessions.ledger.errors import LedgerError
from sessions.stores.chats import Chat, ChatStore, OutboxMessage, OutgoingMessage
from talaria.frontends.gateway.adapter_factory import ConfiguredApp
from tools.base.backoff import Backoff

log = logging.getLogger(__name__)

_BACKOFF = Backoff(first_s=0.5, max_s=60)
_SEND_TIMEOUT_S = 300


def retry_delay_s(failures: int, error: Exception) -> float:
    """Return the wait before the next try: what the platform has asked for, or else a growing delay."""
    retry_after_s = error.after_s if isinstance(error, TryLaterError) else None
    return _BACKOFF.delay_s(failures, retry_after_s)


class OutboxSender:
    def __init__(self, host: Host, app: ConfiguredApp, chat: Chat) -> None:
        self._host = host
        self._chats = ChatStore(host.ledger)
        self._app = app
        self._chat = chat

    async def send_all(self) -> None:
        while queued := await self._chats.next_outgoing(self._chat.id):
            try:
                await self._send_remaining_parts(queued)
            except LedgerError:
                raise
            except Exception as error:  # A plugin's adapter may raise anything.
                log.warning("A message was not sent", exc_info=not isinstance(error, ChatError))
                await self._record_refusal(queued, error)

    async def _record_refusal(self, queued: OutboxMessage, error: Exception) -> None:
        """Mark a message as refused, and tell the operator whether it will be tried again."""
        reason = str(error) if isinstance(error, ChatError) else describe_plugin_error(error)
        is_kept = await self._chats.mark_refused(queued.key)
        fate = "was not sent, and is kept for the gateway's next start" if is_kept else "is given up"
        self._app.warn(f"A message to {self._chat.conversation} {fate}. {reason}")

    async def _send_remaining_parts(self, queued: OutboxMessage) -> None:
        """Send a message's unsent parts, recording each so that a restart repeats none."""
        parts = await self._split_into_parts(queued)
        if queued.sent >= len(parts):
            await self._chats.mark_sent(queued.key, queued.sent, is_all=True)
            return

        for sent_count, part in enumerate(parts[queued.sent :], queued.sent + 1):
            if not await self._send_with_retries(part):
                return
            await self._chats.mark_sent(queued.key, sent_count, is_all=sent_count == len(parts))
            await asyncio.sleep(self._app.adapter.pause_s)

    async def _split_into_parts(self, queued: OutboxMessage) -> list[Outgoing]:
        """Turn a queued message into one voice note, or into texts that each fit the platform's limit."""
        message = queued.letter
        conversation = self._chat.conversation
        if message.speech:
            try:
                speech = await self._synthesise(message.speech)
                return [Outgoing(id=f"{queued.key}-0", conversation=conversation, speech=speech)]
            except AgentError as error:
                message = OutgoingMessage(spans=((f"The reply could not be spoken. {error}", "plain"),))

        spans = [Span(*span) for span in message.spans]
        parts = await asyncio.to_thread(split_into_messages, spans, self._app.adapter.fits)
        return [
            Outgoing(id=f"{queued.key}-{number}", conversation=conversation, spans=part)
            for number, part in enumerate(parts)
        ]

    async def _synthesise(self, text: str) -> bytes:
        """Return `text` as spoken audio. The settings are read each time, since they may have changed."""
        settings = (await self._host.settings()).settings
        return await SpeechEngine(self._host.speech, settings).speak(text, "ogg")

    async def _send_with_retries(self, message: Outgoing) -> bool:
        """Retry until the message is sent. Return False if nobody in the chat is admitted any more."""
        failures = 0
        while await self._chats.get(self._chat.id):
            try:
                async with asyncio.timeout(_SEND_TIMEOUT_S):
                    await self._app.adapter.send(message)
                return True
            except (TryLaterError, TimeoutError) as error:
                failures += 1
                if failures == 1:
                    self._app.warn(f"A message to {message.conversation} has to wait. {error}")
                await asyncio.sleep(max(retry_delay_s(failures, error), self._app.adapter.pause_s))
        return False
