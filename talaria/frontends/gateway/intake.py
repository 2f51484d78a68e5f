"""Handles each message that an adapter delivers: checks its sender, then runs it at once or queues it."""

import time
from collections.abc import Callable

from acp_server.client.connection import ConnectionLostError, RemoteError
from agent.base.errors import EXPECTED_ERRORS
from agent.base.markdown import escape_markdown
from agent.runtime.plugin_interfaces.chat_adapter import Incoming
from sessions.stores.chats import Chat, InboxMessage, IncomingMessage
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway import commands
from talaria.frontends.gateway.adapter_factory import ConfiguredApp, is_admitted
from talaria.frontends.gateway.approvals import PendingRequest
from talaria.frontends.gateway.codes import find_pairing_code
from talaria.frontends.gateway.conversation import ActiveConversation, GatewayContext

_MAX_LISTED_SESSIONS = 10
_MAX_REPORTED_STRANGERS = 10  # The limit applies within each window.
_STRANGER_WINDOW_S = 600
_MAX_SENDER_CHARS = 100
_SESSION_HELP = IncomingMessage(text="/help")  # The session's help follows the gateway's.


class MessageIntake:
    """Receives the messages of one chat app."""

    def __init__(
        self,
        context: GatewayContext,
        app: ConfiguredApp,
        conversation_for: Callable[[Chat], ActiveConversation],
    ) -> None:
        self._context = context
        self._chats = context.chats
        self._pairings = PairingStore(context.host.ledger)
        self._app = app
        self._conversation_for = conversation_for
        self._stranger_reported_at: dict[str, float] = {}

    async def receive(self, incoming: Incoming) -> None:
        """Pair the sender, run an immediate command or queue the message. Ignore strangers and repeats."""
        key = self._app.message_key(incoming.conversation, incoming.id)
        if await self._try_pairing(incoming, key):
            return
        if not await self._is_admitted(incoming):
            self._report_stranger(incoming.sender)
            return
        if await self._chats.has_seen(key):
            return

        command = commands.parse_command(incoming.text)
        if command.name not in commands.IMMEDIATE_COMMANDS:
            await self._receive_prompt(incoming, key)
            return

        chat = await self._store(incoming, key, _SESSION_HELP if command.name == "help" else None)
        if not chat:
            return
        try:
            await self._run_immediate_command(chat, incoming, command)
        except (RemoteError, ConnectionLostError, *EXPECTED_ERRORS) as error:
            await self._say(chat, f"That did not work. {escape_markdown(str(error))}")

    async def _is_admitted(self, incoming: Incoming) -> bool:
        return await is_admitted(self._pairings, self._app.name, self._app.settings, incoming.sender)

    async def _try_pairing(self, incoming: Incoming, key: str) -> bool:
        """Admit the sender if the message holds a valid pairing code, and return whether it did."""
        code = find_pairing_code(incoming.text)
        if not code or not incoming.sender:
            return False

        chat = await self._pairings.redeem(
            code,
            self._app.name,
            incoming.sender,
            incoming.sender_name,
            conversation=incoming.conversation,
            key=key,
        )
        if not chat:
            return False
        self._app.warn(f"{incoming.sender[:_MAX_SENDER_CHARS]!a} is paired.")
        await self._say(chat, f"You are paired. {commands.HELP}")
        return True

    def _report_stranger(self, sender: str) -> None:
        """Tell the operator of an ignored sender, but not so often that strangers could flood the log."""
        now = time.monotonic()
        sender = sender[:_MAX_SENDER_CHARS]
        recent = {
            name: at for name, at in self._stranger_reported_at.items() if now - at < _STRANGER_WINDOW_S
        }
        if sender not in recent and len(recent) < _MAX_REPORTED_STRANGERS:
            recent[sender] = now
            self._app.warn(f"Ignored a message from {sender!a}, who is neither paired nor in `allow`.")
        self._stranger_reported_at = recent

    async def _store(self, incoming: Incoming, key: str, message: IncomingMessage | None) -> Chat | None:
        """Mark `key` as seen and queue any `message`. Return the chat, or None if nothing was stored."""
        # The sender is checked again, since they may have been revoked meanwhile.
        if not await self._is_admitted(incoming):
            return None
        return await self._chats.receive(self._app.name, incoming.conversation, incoming.sender, key, message)

    async def _say(self, chat: Chat, markdown: str) -> None:
        await self._conversation_for(chat).say(markdown)

    async def _receive_prompt(self, incoming: Incoming, key: str) -> None:
        """Queue a message for the session, unless it picks an option of a question that is waiting."""
        media = [attachment for attachment in incoming.attachments if attachment.kind != "other"]
        message = None
        if incoming.text.strip() or media:
            message = IncomingMessage(text=incoming.text, lacks_media=bool(media))

        request = await self._first_pending_request(incoming.conversation)
        option = None
        if request and request.is_question and not incoming.attachments:
            option = request.option_for(incoming.text)

        chat = await self._store(incoming, key, None if option else message)
        if not chat:
            return
        if message and not option:
            self._conversation_for(chat).on_message_stored(InboxMessage(key, message), media)

        remarks = []
        if len(media) < len(incoming.attachments):
            remarks.append("Only images and audio are taken in, so a file was left out.")
        if (
            message
            and request
            and not request.answer.done()
            and not commands.is_for_running_turn(message.text)
        ):
            if request.is_question:
                # "other" ends the turn, so that the message answers the question as the next prompt.
                request.choose(option or "other", chat.id, self._describe_sender(incoming))
            else:
                code = request.code
                remarks.append(f"That waits until you send `!approve {code}`, `!deny {code}` or `!stop`.")
        if remarks:
            await self._say(chat, " ".join(remarks))

    async def _first_pending_request(self, conversation: str) -> PendingRequest | None:
        chat = await self._chats.find(self._app.name, conversation)
        if not chat:
            return None
        requests = self._conversation_for(chat).pending_requests(chat)
        return requests[0] if requests else None

    async def _run_immediate_command(
        self, chat: Chat, incoming: Incoming, command: commands.ChatCommand
    ) -> None:
        if command.name in commands.APPROVAL_OPTIONS:
            await self._say(chat, await self._answer_approval(chat, incoming, command))
        elif command.name == "stop":
            await self._conversation_for(chat).stop(chat)
        elif command.name == "sessions" and not incoming.is_direct:
            await self._say(chat, "Others read along here. Ask for the sessions in a direct message.")
        elif command.name == "sessions":
            records = await self._context.host.ledger.recent(limit=_MAX_LISTED_SESSIONS)
            await self._say(chat, commands.describe_sessions(records, chat.session))
        elif command.name == "pair":
            await self._say(chat, "You are admitted already.")
        else:
            await self._say(chat, commands.HELP)

    async def _answer_approval(self, chat: Chat, incoming: Incoming, command: commands.ChatCommand) -> str:
        """Carry out `!approve`, `!always` or `!deny`, and return the reply for the user."""
        typed_code, _, reason = command.argument.partition(" ")
        code = typed_code.lower().rstrip(".,:")
        waiting = await self._waiting_approvals(chat)
        if not waiting:
            return "No approval is waiting here."

        approval = next((request for request in waiting if request.code == code), None)
        if not approval:
            problem = "No approval with that code is waiting." if typed_code else "Give the code."
            return f"{problem} Waiting now: {', '.join(request.code for request in waiting)}."
        option = commands.APPROVAL_OPTIONS[command.name]
        if option not in approval.options:
            return f"This one can be allowed only once: `!approve {approval.code}`"

        approval.choose(option, chat.id, self._describe_sender(incoming), reason.strip())
        if command.name != "deny":
            return f"Approved {approval.code}."
        if not reason and "\n" in incoming.text.strip():
            return f"Denied {approval.code}. The model is given a reason only from the code's own line."
        return f"Denied {approval.code}."

    async def _waiting_approvals(self, chat: Chat) -> list[PendingRequest]:
        """Return the session's unanswered approvals, including any that the host is about to send again."""
        connection = self._context.connection
        if chat.session and connection.is_resident and await self._chats.is_in_turn(chat.session):
            await connection.wait_for_repeated_request(chat.session)
        requests = self._conversation_for(chat).pending_requests(chat)
        return [request for request in requests if not request.is_question]

    def _describe_sender(self, incoming: Incoming) -> str:
        return f"{incoming.sender} in {self._app.name}"
