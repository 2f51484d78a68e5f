"""Empties one conversation's outbox, in order and no faster than its platform allows."""

import asyncio
import itertools
import logging

from agent.base.errors import AgentError
from agent.base.plugin_calls import describe_plugin_error
from agent.features.voice.speech import SpeechEngine
from agent.host.host import Host
from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Outgoing, Span, TryLaterError
from agent.services.chats.markup import split_into_messages
from sessions.ledger.errors import LedgerError
from sessions.stores.chats import Chat, ChatStore, OutboxMessage, OutgoingMessage
from talaria.frontends.gateway.adapter_factory import ChatApp
from tools.base.backoff import Backoff

log = logging.getLogger(__name__)

_BACKOFF = Backoff(first_s=0.5, max_s=60)
_LONGEST_SEND_S = 300


def wait_s(failures: int, error: Exception) -> float:
    """The seconds to wait before the next try: what the platform has asked for, or else a growing delay."""
    retry_after_s = error.after_s if isinstance(error, TryLaterError) else None
    return _BACKOFF.delay_s(failures, retry_after_s)


class Sender:
    def __init__(self, host: Host, app: ChatApp, chat: Chat) -> None:
        self._host = host
        self._chats = ChatStore(host.ledger)
        self._app = app
        self._chat = chat

    async def send_all(self) -> None:
        while owed := await self._chats.next_outgoing(self._chat.id):
            try:
                await self._send(owed)
            except LedgerError:
                raise
            except Exception as error:  # an adapter may be anyone's
                log.warning("A message was not sent", exc_info=not isinstance(error, ChatError))
                why = str(error) if isinstance(error, ChatError) else describe_plugin_error(error)
                self._app.warn(
                    f"A message to {self._chat.conversation} was not sent, and is kept for the gateway's "
                    f"next start. {why}"
                    if await self._chats.mark_refused(owed.key)
                    else f"A message to {self._chat.conversation} is given up. {why}"
                )

    async def _send(self, owed: OutboxMessage) -> None:
        messages = await self._messages(owed)
        for number, message in enumerate(messages[owed.sent :], owed.sent + 1):
            if not await self._persist(message):
                return
            await self._chats.mark_sent(owed.key, number, is_all=number == len(messages))
            await asyncio.sleep(self._app.adapter.pause_s)
        if owed.sent >= len(messages):
            await self._chats.mark_sent(owed.key, owed.sent, is_all=True)

    async def _messages(self, owed: OutboxMessage) -> list[Outgoing]:
        letter, to = owed.letter, self._chat.conversation
        if letter.speech:
            try:
                voice = SpeechEngine(
                    self._host.speech, (await self._host.settings()).settings
                )  # which may have changed
                speech = await voice.speak(letter.speech, "ogg")
                return [Outgoing(id=f"{owed.key}-0", conversation=to, speech=speech)]
            except AgentError as error:
                letter = OutgoingMessage(spans=((f"The reply could not be spoken. {error}", "plain"),))
        parts = await asyncio.to_thread(
            split_into_messages, [Span(*span) for span in letter.spans], self._app.adapter.fits
        )
        return [
            Outgoing(id=f"{owed.key}-{number}", conversation=to, spans=part)
            for number, part in enumerate(parts)
        ]

    async def _persist(self, message: Outgoing) -> bool:
        """Until it is sent, or nobody there is admitted any more."""
        failures = itertools.count(1)
        while await self._chats.get(self._chat.id):
            try:
                async with asyncio.timeout(_LONGEST_SEND_S):
                    await self._app.adapter.send(message)
                return True
            except (TryLaterError, TimeoutError) as error:
                if (count := next(failures)) == 1:
                    self._app.warn(f"A message to {message.conversation} has to wait. {error}")
                await asyncio.sleep(max(wait_s(count, error), self._app.adapter.pause_s))
        return False
