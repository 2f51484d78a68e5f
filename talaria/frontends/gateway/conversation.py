"""One conversation while it has work: its messages run in order, and it is told what its session does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from acp_server.client.connection import ConnectionLostError, RemoteError
from agent.base.errors import EXPECTED_ERRORS, BadRequestError, unexpected_error
from agent.base.markdown import escape_markdown
from agent.host.host import Host
from agent.host.session_lookup import find_session
from agent.runtime.plugin_interfaces.chat_adapter import Attachment, ChatError, Span
from agent.services.chats.markup import masked_spans, message_from_spans
from sessions.ledger.entries import Entry, Prompt, Started, TurnEnded
from sessions.ledger.errors import LedgerError
from sessions.stores.chats import Chat, ChatStore, InboxMessage, IncomingMessage
from talaria.frontends.gateway import commands
from talaria.frontends.gateway.adapter_factory import ChatApp
from talaria.frontends.gateway.approvals import Ask, Json
from talaria.frontends.gateway.attachments import fetch_all
from talaria.frontends.gateway.host_connection import Line
from talaria.frontends.gateway.outbox import Sender
from talaria.frontends.gateway.replies import letters_of

log = logging.getLogger(__name__)

NOT_FETCHED = "A message was not run, because its attachment could not be fetched."

_AFTER_FAULT_S = 5
_DOWNLOAD = "download of "
_GO_ON = IncomingMessage(
    text="Talaria stopped before you had done anything about my last message. Answer it now."
)
_UNSHARED = (
    "`talaria serve` is not running, so a turn that begins elsewhere cannot be approved or stopped from here."
)


@dataclass(frozen=True)
class Means:
    """What all conversations share."""

    host: Host
    chats: ChatStore
    line: Line
    hide: Callable[[str], str]  # masks secrets
    wake: Callable[[], None]  # has every conversation with work attended to


class Conversation:
    def __init__(self, means: Means, app: ChatApp, chat: Chat) -> None:
        self.id = chat.id
        self._means = means
        self._chats = means.chats
        self._line = means.line
        self._app = app
        self._own_keys = app.message_key_prefix(chat.conversation)
        self._sender = Sender(means.host, app, chat)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._downloading = asyncio.Lock()  # so that one message's files are in memory at a time
        self._session = chat.session
        self._shown: list[Ask] = []
        self._stops = 0
        self._session_changes: set[str] = set()  # the keys of each !new and !attach that waits
        self._is_prompting = False

    @property
    def is_idle(self) -> bool:
        return not self._tasks and not self._shown

    async def attend(self, chat: Chat) -> None:
        """Catch up with the session, and start whatever is to be done."""
        self._session = chat.session
        asks = self.asks_of(chat)  # first, so that what was said before one is told before it
        for ask in [ask for ask in self._shown if ask not in asks]:
            self._shown.remove(ask)
            if ask.answered_in != self.id and ask.session == chat.session and self._line.is_up.is_set():
                what = "The question" if ask.is_question else f"Approval {ask.code}"
                await self.say(f"{what} no longer waits for an answer.")
        await self._tell(chat)
        for ask in [ask for ask in asks if ask not in self._shown]:
            await self._chats.post(self.id, await asyncio.to_thread(ask.letter, self._means.hide))
            self._shown.append(ask)
        if "run" not in self._tasks and await self._chats.next_received(self.id):
            self._start("run", self._run_all)
        if "send" not in self._tasks and await self._chats.next_outgoing(self.id):
            self._start("send", self._sender.send_all)
        if (session := chat.session) and self._line.is_attached and not self._line.has_open(session):
            self._start("join", lambda: self._line.open(session))  # to be asked for its approvals

    def asks_of(self, chat: Chat) -> list[Ask]:
        return [ask for ask in self._line.asks if ask.session == chat.session and not ask.answer.done()]

    async def say(self, markdown: str) -> None:
        await self._chats.post(self.id, message_from_spans(masked_spans(markdown, self._means.hide)))
        self._means.wake()

    async def stop(self, chat: Chat) -> None:
        dropped, was_prompting = await self._chats.drop_received(self.id), self._is_prompting
        self._stops += 1
        self._session_changes.clear()
        for name, task in self._tasks.items():
            if name.startswith(_DOWNLOAD):
                task.cancel()
        for ask in self.asks_of(chat):
            ask.answered_in = self.id
        is_running = was_prompting
        if chat.session:
            await self._line.open(chat.session)
            is_running |= self._line.is_attached and await self._chats.is_in_turn(chat.session)
            await self._line.cancel(chat.session)
        if (waiting := dropped - was_prompting) > 0:
            await self.say(f"Dropped {waiting} waiting message{'s' * (waiting > 1)}.")
        elif not is_running:
            await self.say("Nothing is running here.")

    def take(self, received: InboxMessage, attachments: Sequence[Attachment] = ()) -> None:
        """A message that has been stored. Nothing here keeps the app's next one from being read."""
        key, message = received.key, received.message
        if commands.parse_command(message.text)[0] in ("new", "attach"):
            self._session_changes.add(key)
        is_for_this_turn = self._is_prompting and not self._session_changes
        if attachments:
            self._start(_DOWNLOAD + key, lambda: self._download(received, attachments))
        elif commands.skips_the_line(message.text) and (session := self._session) and is_for_this_turn:
            # It stays in line too, where its key keeps it from running again.
            self._start(key, lambda: self._send_prompt(session, message, key))
        self._means.wake()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def abandon(self) -> None:
        """Nobody in it is admitted any more, so its own turn is cancelled."""
        if self._session and self._is_prompting:
            with suppress(ConnectionLostError):
                await self._line.cancel(self._session)
        await self.close()
        await self._leave(self._session)

    def _start(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except ConnectionLostError:
                log.info("The link was lost, so this is tried again on the next")
            except Exception as error:  # a fault in one conversation must not stop the others
                log.warning("A conversation's %s failed", name, exc_info=error)
                if not isinstance(error, RemoteError):
                    self._app.warn(
                        str(error if isinstance(error, EXPECTED_ERRORS) else unexpected_error(error))
                    )
                await asyncio.sleep(_AFTER_FAULT_S)
            finally:
                del self._tasks[name]
                self._means.wake()

        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(run())

    async def _download(self, received: InboxMessage, attachments: Sequence[Attachment]) -> None:
        key = received.key
        async with self._downloading:
            try:
                message = IncomingMessage(text=received.message.text, media=await fetch_all(attachments))
            except ChatError as error:
                why = self._means.hide(str(error))[:300]
                letter = message_from_spans([Span(f"{NOT_FETCHED} {why}")])
                await self._insist(lambda: self._chats.drop_incomplete(letter, key))
            else:
                if await self._insist(lambda: self._chats.complete_media(key, message)):
                    self.take(InboxMessage(key, message))

    async def _insist(self, write: Callable[[], Awaitable[bool | None]]) -> bool | None:
        """For a write without which the later messages would wait for ever."""
        while True:
            try:
                return await write()
            except LedgerError as error:
                self._app.warn(str(error))
                await asyncio.sleep(_AFTER_FAULT_S)

    async def _tell(self, chat: Chat | None) -> None:
        if chat is None or chat.session is None:
            return
        entries, told = await self._chats.unreported_entries(chat, is_waiting=bool(self.asks_of(chat)))
        if entries:
            speaks, hide = self._app.settings.speak, self._means.hide
            letters = letters_of(entries, chat.session, own_keys=self._own_keys, speaks=speaks, hide=hide)
            await self._chats.post_report(chat, told, await asyncio.to_thread(list, letters))

    async def _run_all(self) -> None:
        while True:
            stops = self._stops
            received, chat = await self._chats.next_received(self.id), await self._chats.get(self.id)
            if not (received and chat):
                return
            try:
                await self._run(chat, received, stops)
            except ConnectionLostError:
                raise
            except (RemoteError, *EXPECTED_ERRORS) as error:
                await self.say(escape_markdown(str(error)))
            await self._chats.mark_handled(received.key)
            self._session_changes.discard(received.key)

    async def _run(self, chat: Chat, received: InboxMessage, stops: int) -> None:
        name, argument = commands.parse_command(received.message.text)
        if name == "attach":
            await self._attach(chat, argument)
        elif name == "new" and argument:
            raise BadRequestError("Nothing was done. Send !new by itself, and then your message.")
        elif name == "new":
            await self._change_session(chat, None)
            await self.say("Your next message starts a new session.")
        else:
            if not (session := chat.session):
                await self._change_session(chat, session := await self._line.create(self._app.settings))
            await self._see_through(session, received, stops)

    async def _see_through(self, session: str, received: InboxMessage, stops: int) -> None:
        """A turn that a crash ended before any call was run is taken up again, once."""
        key, again = received.key, f"{received.key}+"
        entries = await self._prompt(session, received.message, key, stops)
        if _is_cut_short(entries, key) and not any(isinstance(entry, Started) for entry in entries):
            await self.say("Nothing had been done yet, so your message is taken up again.")
            entries = await self._prompt(session, _GO_ON, again, stops)
        if _is_cut_short(entries, key, again):
            await self.say("Nothing is run again unasked. Send a message to go on.")

    async def _prompt(self, session: str, message: IncomingMessage, key: str, stops: int) -> list[Entry]:
        """Returns the entries from its prompt on."""
        await self._line.open(session)
        if stops != self._stops:
            return []
        self._session, self._is_prompting = session, True
        try:
            await self._send_prompt(session, message, key)
        except RemoteError:
            if not any(
                isinstance(entry, TurnEnded) for entry in await self._chats.entries_from_prompt(session, key)
            ):
                raise  # or else the ledger tells of it
        finally:
            self._is_prompting = False
        await self._tell(await self._chats.get(self.id))
        if spans := self._line.warnings.take(session, self._means.hide):
            await self._chats.post(self.id, message_from_spans(spans))
        return await self._chats.entries_from_prompt(session, key)

    async def _send_prompt(self, session: str, message: IncomingMessage, key: str) -> None:
        if answer := await self._line.prompt(session, _blocks(message), key):
            await self.say(answer)
            await self._chats.mark_handled(key)

    async def _attach(self, chat: Chat, argument: str) -> None:
        if not argument:
            raise BadRequestError("Say which session: !attach ID. !sessions lists them.")
        record = await find_session(self._means.host, argument)
        await self._line.open(record.id)
        about = f"Attached to {commands.describe_session(record)}."
        await self.say(about if self._line.is_attached else f"{about}\n\n{_UNSHARED}")
        if record.id != chat.session:
            await self._change_session(chat, record.id)

    async def _change_session(self, chat: Chat, session: str | None) -> None:
        await self._tell(chat)
        await self._chats.attach(self.id, session)
        self._means.wake()
        await self._leave(chat.session)

    async def _leave(self, session: str | None) -> None:
        if session and not await self._chats.attached_to(session):
            await self._line.leave(session)


def _is_cut_short(entries: list[Entry], *keys: str) -> bool:
    """Whether a crash ended the model's turn, and only prompts with these keys have come since."""
    match entries:
        case [Prompt(local=False, steering=False), *_, TurnEnded(reason="interrupted")]:
            return all(each.steering or each.key in keys for each in entries if isinstance(each, Prompt))
    return False


def _blocks(message: IncomingMessage) -> list[Json]:
    text = (
        [{"type": "text", "text": commands.to_session_prompt(message.text)}] if message.text.strip() else []
    )
    return [*text, *({"type": m.kind, "mimeType": m.mime_type, "data": m.data} for m in message.media)]
