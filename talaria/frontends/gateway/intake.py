"""What becomes of each message that an adapter brings: who sent it, and whether it waits for its turn."""

import time
from collections.abc import Callable

from acp_server.client.connection import ConnectionLostError, RemoteError
from agent.base.errors import EXPECTED_ERRORS
from agent.base.markdown import escape_markdown
from agent.runtime.plugin_interfaces.chat_adapter import Incoming
from sessions.stores.chats import Chat, InboxMessage, IncomingMessage
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway import commands
from talaria.frontends.gateway.adapter_factory import ChatApp, is_admitted
from talaria.frontends.gateway.approvals import Ask
from talaria.frontends.gateway.codes import code_in
from talaria.frontends.gateway.conversation import Conversation, Means

_SESSIONS_LISTED = 10
_STRANGERS_NAMED, _STRANGERS_WINDOW_S = 10, 600
_OWN_HELP = IncomingMessage(text="/help")  # the session's, which follows the gateway's


class Intake:
    def __init__(self, means: Means, app: ChatApp, conversation_of: Callable[[Chat], Conversation]) -> None:
        self._means = means
        self._chats = means.chats
        self._pairings = PairingStore(means.host.ledger)
        self._app = app
        self._conversation_of = conversation_of
        self._strangers: dict[str, float] = {}  # those who were named lately, and when

    async def receive(self, incoming: Incoming) -> None:
        key = self._app.message_key(incoming.conversation, incoming.id)
        if await self._pair(incoming, key):
            return
        if not await self._is_admitted(incoming):
            self._name_stranger(incoming.sender)
        elif not await self._chats.has_seen(key):
            name, argument = commands.parse_command(incoming.text)
            if name not in commands.AT_ONCE:
                await self._take_message(incoming, key)
            elif chat := await self._store(incoming, key, _OWN_HELP if name == "help" else None):
                try:
                    await self._obey(chat, incoming, name, argument)
                except (RemoteError, ConnectionLostError, *EXPECTED_ERRORS) as error:
                    await self._say(chat, f"That did not work. {escape_markdown(str(error))}")

    async def _is_admitted(self, incoming: Incoming) -> bool:
        return await is_admitted(self._pairings, self._app.name, self._app.settings, incoming.sender)

    async def _pair(self, incoming: Incoming, key: str) -> bool:
        if not (given := code_in(incoming.text)) or not incoming.sender:
            return False
        chat = await self._pairings.redeem(
            given,
            self._app.name,
            incoming.sender,
            incoming.sender_name,
            conversation=incoming.conversation,
            key=key,
        )
        if chat:
            self._app.warn(f"{incoming.sender[:100]!a} is paired.")
            await self._say(chat, f"You are paired. {commands.HELP}")
        return bool(chat)

    def _name_stranger(self, sender: str) -> None:
        now, sender = time.monotonic(), sender[:100]
        self._strangers = {who: at for who, at in self._strangers.items() if now - at < _STRANGERS_WINDOW_S}
        if sender not in self._strangers and len(self._strangers) < _STRANGERS_NAMED:
            self._strangers[sender] = now
            self._app.warn(f"Ignored a message from {sender!a}, who is neither paired nor in `allow`.")

    async def _store(self, incoming: Incoming, key: str, message: IncomingMessage | None) -> Chat | None:
        if not await self._is_admitted(incoming):  # again, since they may have been revoked meanwhile
            return None
        return await self._chats.receive(self._app.name, incoming.conversation, incoming.sender, key, message)

    async def _say(self, chat: Chat, markdown: str) -> None:
        await self._conversation_of(chat).say(markdown)

    async def _take_message(self, incoming: Incoming, key: str) -> None:
        wanted = [each for each in incoming.attachments if each.kind != "other"]
        is_any_left_out = len(wanted) < len(incoming.attachments)
        remark = "Only images and audio are taken in, so a file was left out." * is_any_left_out
        is_empty = not (incoming.text.strip() or wanted)
        message = None if is_empty else IncomingMessage(text=incoming.text, lacks_media=bool(wanted))
        known = await self._chats.find(self._app.name, incoming.conversation)
        ask = next(iter(self._conversation_of(known).asks_of(known)), None) if known else None
        option = (
            ask.option_for(incoming.text) if ask and ask.is_question and not incoming.attachments else None
        )
        if not (chat := await self._store(incoming, key, None if option else message)):
            return
        if message and not option:
            self._conversation_of(chat).take(InboxMessage(key, message), wanted)
        if message and ask and not ask.answer.done() and not commands.skips_the_line(message.text):
            if ask.is_question:  # "other" ends the turn, so that the message answers it as the next prompt
                ask.choose(option or "other", chat.id, self._who(incoming))
            else:
                remark += f" That waits until you send `!approve {ask.code}`, `!deny {ask.code}` or `!stop`."
        if remark:
            await self._say(chat, remark.strip())

    async def _obey(self, chat: Chat, incoming: Incoming, name: str, argument: str) -> None:
        if name in commands.ANSWERS:
            await self._say(chat, await self._answer(chat, name, argument, incoming))
        elif name == "stop":
            await self._conversation_of(chat).stop(chat)
        elif name == "sessions" and not incoming.is_direct:
            await self._say(chat, "Others read along here. Ask for the sessions in a direct message.")
        elif name == "sessions":
            records = await self._means.host.ledger.recent(limit=_SESSIONS_LISTED)
            await self._say(chat, commands.describe_sessions(records, chat.session))
        else:
            await self._say(chat, "You are admitted already." if name == "pair" else commands.HELP)

    async def _answer(self, chat: Chat, name: str, argument: str, incoming: Incoming) -> str:
        given, _, reason = argument.partition(" ")
        waiting = await self._approvals(chat)
        if not (ask := next((ask for ask in waiting if ask.code == given.lower().rstrip(".,:")), None)):
            if not waiting:
                return "No approval is waiting here."
            fault = "No approval with that code is waiting." if given else "Give the code."
            return f"{fault} Waiting now: {', '.join(ask.code for ask in waiting)}."
        if commands.ANSWERS[name] not in ask.options:
            return f"This one can be allowed only once: `!approve {ask.code}`"
        ask.choose(commands.ANSWERS[name], chat.id, self._who(incoming), reason.strip())
        if name != "deny":
            return f"Approved {ask.code}."
        is_below = not reason and "\n" in incoming.text.strip()
        return (
            f"Denied {ask.code}." + " The model is given a reason only from the code's own line." * is_below
        )

    async def _approvals(self, chat: Chat) -> list[Ask]:
        line = self._means.line
        if chat.session and line.is_attached and await self._chats.is_in_turn(chat.session):
            await line.asked_again(chat.session)
        return [ask for ask in self._conversation_of(chat).asks_of(chat) if not ask.is_question]

    def _who(self, incoming: Incoming) -> str:
        return f"{incoming.sender} in {self._app.name}"
