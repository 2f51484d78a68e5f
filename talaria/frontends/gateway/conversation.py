"""One conversation while it has work: runs its messages in order, and reports what its session does."""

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
from talaria.frontends.gateway.adapter_factory import ConfiguredApp
from talaria.frontends.gateway.approvals import Json, PendingRequest
from talaria.frontends.gateway.attachments import fetch_attachments
from talaria.frontends.gateway.host_connection import HostConnection
from talaria.frontends.gateway.outbox import OutboxSender
from talaria.frontends.gateway.replies import messages_for_entries

log = logging.getLogger(__name__)

NOT_FETCHED = "A message was not run, because its attachment could not be fetched."

_PAUSE_AFTER_ERROR_S = 5
_MAX_REASON_CHARS = 300
_DOWNLOAD_TASK_PREFIX = "download of "
_RETRY_PROMPT = IncomingMessage(
    text="Talaria stopped before you had done anything about my last message. Answer it now."
)
_NO_RESIDENT_HOST = (
    "`talaria serve` is not running, so a turn that begins elsewhere cannot be approved or stopped from here."
)


@dataclass(frozen=True)
class GatewayContext:
    """What all of the gateway's conversations share."""

    host: Host
    chats: ChatStore
    connection: HostConnection
    redact: Callable[[str], str]  # Masks the secrets in a text.
    wake: Callable[[], None]  # Makes the gateway update every conversation that has work.


class ActiveConversation:
    """The in-memory state and background tasks of a chat. Its queues of messages are in the `ChatStore`."""

    def __init__(self, context: GatewayContext, app: ConfiguredApp, chat: Chat) -> None:
        self.id = chat.id
        self._context = context
        self._chats = context.chats
        self._connection = context.connection
        self._app = app
        self._key_prefix = app.message_key_prefix(chat.conversation)
        self._sender = OutboxSender(context.host, app, chat)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._download_lock = asyncio.Lock()  # Only one message's files are in memory at a time.
        self._session = chat.session
        self._shown_requests: list[PendingRequest] = []
        self._stop_count = 0  # A message is not run if a `!stop` came after it was taken from the queue.
        self._queued_session_changes: set[str] = set()  # The keys of the `!new` and `!attach` that wait.
        self._is_prompting = False

    @property
    def is_idle(self) -> bool:
        return not self._tasks and not self._shown_requests

    async def update(self, chat: Chat) -> None:
        """Post the session's new replies and permission requests, and start any work that is due."""
        self._session = chat.session
        # The requests are read first, so that what was said before a request is posted before it.
        requests = self.pending_requests(chat)
        await self._retire_requests(chat, still_pending=requests)
        await self._post_new_entries(chat)
        for request in requests:
            if request not in self._shown_requests:
                message = await asyncio.to_thread(request.to_message, self._context.redact)
                await self._chats.post(self.id, message)
                self._shown_requests.append(request)

        if "run" not in self._tasks and await self._chats.next_received(self.id):
            self._start_task("run", self._run_queued_messages)
        if "send" not in self._tasks and await self._chats.next_outgoing(self.id):
            self._start_task("send", self._sender.send_all)

        session = chat.session
        if session and self._connection.is_resident and not self._connection.has_open(session):
            # Only a client that has a session open is asked for its approvals.
            self._start_task("join", lambda: self._connection.open_session(session))

    def pending_requests(self, chat: Chat) -> list[PendingRequest]:
        """Return the unanswered permission requests of the chat's session."""
        return [
            request
            for request in self._connection.pending_requests
            if request.session == chat.session and not request.answer.done()
        ]

    async def say(self, markdown: str) -> None:
        """Put a message from the gateway itself in the chat's outbox."""
        await self._chats.post(self.id, message_from_spans(masked_spans(markdown, self._context.redact)))
        self._context.wake()

    async def stop(self, chat: Chat) -> None:
        """Carry out `!stop`: drop the queued messages, and cancel downloads and the session's turn."""
        dropped = await self._chats.drop_received(self.id)
        was_prompting = self._is_prompting
        self._stop_count += 1
        self._queued_session_changes.clear()
        for name, task in self._tasks.items():
            if name.startswith(_DOWNLOAD_TASK_PREFIX):
                task.cancel()
        for request in self.pending_requests(chat):
            request.answered_in_chat = self.id  # This chat need not be told that the request has gone.

        was_running = was_prompting
        if chat.session:
            await self._connection.open_session(chat.session)
            if self._connection.is_resident and await self._chats.is_in_turn(chat.session):
                was_running = True
            await self._connection.cancel(chat.session)

        # The message whose turn was running was still in the queue, but it was not waiting.
        waiting = dropped - 1 if was_prompting else dropped
        if waiting > 0:
            noun = "message" if waiting == 1 else "messages"
            await self.say(f"Dropped {waiting} waiting {noun}.")
        elif not was_running:
            await self.say("Nothing is running here.")

    def on_message_stored(self, received: InboxMessage, attachments: Sequence[Attachment] = ()) -> None:
        """Start what a newly queued message needs at once: its download, or its delivery to the running turn.

        This never waits, so it does not keep the app's next message from being read.
        """
        key = received.key
        message = received.message
        if commands.parse_command(message.text).name in commands.SESSION_CHANGING_COMMANDS:
            self._queued_session_changes.add(key)

        session = self._session
        can_reach_turn = self._is_prompting and not self._queued_session_changes
        if attachments:
            self._start_task(_DOWNLOAD_TASK_PREFIX + key, lambda: self._download(received, attachments))
        elif session and can_reach_turn and commands.is_for_running_turn(message.text):
            # The message stays in the queue too, where its key keeps it from running again.
            self._start_task(key, lambda: self._send_prompt(session, message, key))
        self._context.wake()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def abandon(self) -> None:
        """Close a conversation in which nobody is admitted any more, and cancel the turn that it started."""
        if self._session and self._is_prompting:
            with suppress(ConnectionLostError):
                await self._connection.cancel(self._session)
        await self.close()
        await self._close_session_if_unused(self._session)

    async def _retire_requests(self, chat: Chat, still_pending: list[PendingRequest]) -> None:
        """Forget the shown requests that have ended, and tell the chat of those that it did not answer."""
        ended = [request for request in self._shown_requests if request not in still_pending]
        for request in ended:
            self._shown_requests.remove(request)
            ended_elsewhere = request.answered_in_chat != self.id and request.session == chat.session
            if ended_elsewhere and self._connection.connected.is_set():
                subject = "The question" if request.is_question else f"Approval {request.code}"
                await self.say(f"{subject} no longer waits for an answer.")

    def _start_task(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `work` in the background, unless a task of that name is running already."""
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._run_task(name, work))

    async def _run_task(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run a background task. A failure is reported, and followed by a pause before any new attempt."""
        try:
            await work()
        except ConnectionLostError:
            log.info("The connection to the host was lost, so this is tried again on the next one")
        except Exception as error:  # An error in one conversation must not stop the others.
            log.warning("A conversation's %s failed", name, exc_info=error)
            if not isinstance(error, RemoteError):
                reported = error if isinstance(error, EXPECTED_ERRORS) else unexpected_error(error)
                self._app.warn(str(reported))
            await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
        finally:
            del self._tasks[name]
            self._context.wake()

    async def _download(self, received: InboxMessage, attachments: Sequence[Attachment]) -> None:
        """Add the attachments to a queued message, or drop the message and tell the chat why."""
        key = received.key
        async with self._download_lock:
            try:
                media = await fetch_attachments(attachments)
            except ChatError as error:
                reason = self._context.redact(str(error))[:_MAX_REASON_CHARS]
                notice = message_from_spans([Span(f"{NOT_FETCHED} {reason}")])
                await self._retry_until_stored(lambda: self._chats.drop_incomplete(notice, key))
                return

            message = IncomingMessage(text=received.message.text, media=media)
            if await self._retry_until_stored(lambda: self._chats.complete_media(key, message)):
                self.on_message_stored(InboxMessage(key, message))

    async def _retry_until_stored(self, write: Callable[[], Awaitable[bool | None]]) -> bool | None:
        """Repeat a ledger write until it succeeds. Without it the later messages would wait for ever."""
        while True:
            try:
                return await write()
            except LedgerError as error:
                self._app.warn(str(error))
                await asyncio.sleep(_PAUSE_AFTER_ERROR_S)

    async def _post_new_entries(self, chat: Chat | None) -> None:
        """Turn the session's entries that the chat has not seen into messages in its outbox."""
        if chat is None or chat.session is None:
            return
        is_waiting = bool(self.pending_requests(chat))
        entries, reported_up_to = await self._chats.unreported_entries(chat, is_waiting=is_waiting)
        if not entries:
            return

        messages = messages_for_entries(
            entries,
            chat.session,
            key_prefix=self._key_prefix,
            speaks=self._app.settings.speak,
            redact=self._context.redact,
        )
        await self._chats.post_report(chat, reported_up_to, await asyncio.to_thread(list, messages))

    async def _run_queued_messages(self) -> None:
        while True:
            stop_count = self._stop_count
            received = await self._chats.next_received(self.id)
            chat = await self._chats.get(self.id)
            if not (received and chat):
                return

            try:
                await self._run_message(chat, received, stop_count)
            except ConnectionLostError:
                raise  # The message stays in the queue for the next connection.
            except (RemoteError, *EXPECTED_ERRORS) as error:
                await self.say(escape_markdown(str(error)))
            await self._chats.mark_handled(received.key)
            self._queued_session_changes.discard(received.key)

    async def _run_message(self, chat: Chat, received: InboxMessage, stop_count: int) -> None:
        """Carry out `!attach` or `!new`, or send any other message to the session, creating one if needed."""
        name, argument = commands.parse_command(received.message.text)
        if name == "attach":
            await self._attach(chat, argument)
        elif name == "new" and argument:
            raise BadRequestError("Nothing was done. Send !new by itself, and then your message.")
        elif name == "new":
            await self._change_session(chat, None)
            await self.say("Your next message starts a new session.")
        else:
            session = chat.session
            if not session:
                session = await self._connection.create_session(self._app.settings)
                await self._change_session(chat, session)
            await self._run_turn_with_retry(session, received, stop_count)

    async def _run_turn_with_retry(self, session: str, received: InboxMessage, stop_count: int) -> None:
        """Run a message's turn. If a crash ended it before any tool call started, retry it once."""
        key = received.key
        retry_key = f"{key}+"
        entries = await self._run_turn(session, received.message, key, stop_count)

        has_started_call = any(isinstance(entry, Started) for entry in entries)
        if _was_interrupted(entries, key) and not has_started_call:
            await self.say("Nothing had been done yet, so your message is taken up again.")
            entries = await self._run_turn(session, _RETRY_PROMPT, retry_key, stop_count)
        if _was_interrupted(entries, key, retry_key):
            await self.say("Nothing is run again unasked. Send a message to go on.")

    async def _run_turn(
        self, session: str, message: IncomingMessage, key: str, stop_count: int
    ) -> list[Entry]:
        """Send a prompt, post its replies and warnings, and return the entries from that prompt on."""
        await self._connection.open_session(session)
        if stop_count != self._stop_count:
            return []

        self._session = session
        self._is_prompting = True
        try:
            await self._send_prompt(session, message, key)
        except RemoteError:
            # If the ledger has the turn's ending, the failure is reported from there.
            entries = await self._chats.entries_from_prompt(session, key)
            if not any(isinstance(entry, TurnEnded) for entry in entries):
                raise
        finally:
            self._is_prompting = False

        await self._post_new_entries(await self._chats.get(self.id))
        if warnings := self._connection.warnings.pop_spans(session, self._context.redact):
            await self._chats.post(self.id, message_from_spans(warnings))
        return await self._chats.entries_from_prompt(session, key)

    async def _send_prompt(self, session: str, message: IncomingMessage, key: str) -> None:
        """Send a prompt. If it is a command that is answered beside a running turn, post that answer."""
        if answer := await self._connection.prompt(session, _content_blocks(message), key):
            await self.say(answer)
            await self._chats.mark_handled(key)

    async def _attach(self, chat: Chat, argument: str) -> None:
        """Carry out `!attach ID`, which continues an existing session in this chat."""
        if not argument:
            raise BadRequestError("Say which session: !attach ID. !sessions lists them.")
        record = await find_session(self._context.host.ledger, argument)
        await self._connection.open_session(record.id)

        confirmation = f"Attached to {commands.describe_session(record)}."
        if not self._connection.is_resident:
            confirmation += f"\n\n{_NO_RESIDENT_HOST}"
        await self.say(confirmation)
        if record.id != chat.session:
            await self._change_session(chat, record.id)

    async def _change_session(self, chat: Chat, session: str | None) -> None:
        """Attach the chat to another session, or to none, after posting what the old one still had to say."""
        await self._post_new_entries(chat)
        await self._chats.attach(self.id, session)
        self._context.wake()
        await self._close_session_if_unused(chat.session)

    async def _close_session_if_unused(self, session: str | None) -> None:
        if session and not await self._chats.attached_to(session):
            await self._connection.close_session(session)


def _was_interrupted(entries: list[Entry], *keys: str) -> bool:
    """Return whether a crash ended the model's turn, and only prompts with these keys have come since."""
    match entries:
        case [Prompt(local=False, steering=False), *_, TurnEnded(reason="interrupted")]:
            prompts = [entry for entry in entries if isinstance(entry, Prompt)]
            return all(prompt.steering or prompt.key in keys for prompt in prompts)
    return False


def _content_blocks(message: IncomingMessage) -> list[Json]:
    """Convert a chat message to the content blocks of an ACP prompt."""
    blocks: list[Json] = []
    if message.text.strip():
        blocks.append({"type": "text", "text": commands.to_session_prompt(message.text)})
    for media in message.media:
        blocks.append({"type": media.kind, "mimeType": media.mime_type, "data": media.data})
    return blocks
