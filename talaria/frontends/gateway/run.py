"""Runs the gateway: every app's listener, the link to a host, and the conversations that have work."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from filelock import FileLock, Timeout

from agent.base.errors import EXPECTED_ERRORS, AgentError, ConfigError
from agent.base.plugin_calls import describe_plugin_error
from agent.base.signals import on_stop_signals
from agent.config.settings import Settings
from agent.host.host import Host
from agent.runtime.plugin_interfaces.chat_adapter import ChatError, Span, TryLaterError
from agent.services.chats.markup import message_from_spans
from agent.services.outgoing_secrets import load_secret_detector
from sessions.ledger.errors import DamagedEntryError, LedgerError
from sessions.stores.chats import Chat, ChatStore
from sessions.stores.pairing import PairingStore
from talaria.frontends.gateway.adapter_factory import ChatApp, from_plugins, make_app
from talaria.frontends.gateway.conversation import NOT_FETCHED, Conversation, Means
from talaria.frontends.gateway.host_connection import Line
from talaria.frontends.gateway.intake import Intake
from talaria.frontends.gateway.outbox import wait_s
from talaria.terminal.output import remark

log = logging.getLogger(__name__)

_POLL_S = 0.5  # for what other processes write: a job's result, an editor's turn, a revocation
_STEADY_S = 60  # a listener that has lasted this long starts its backoff afresh
_AFTER_FAULT_S = 5


async def run_gateway(host: Host) -> None:
    settings = (await host.settings()).settings
    if not settings.gateway.apps:
        raise ConfigError(f"No chat app is set up. Add [gateway.telegram], say, to {host.home.config}.")
    await ChatStore(host.ledger).all()  # which makes the folder for the lock
    lock = FileLock(host.home.data_folder / "gateway.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise AgentError("A gateway is running for this home already. Stop that one first.") from None
    try:
        apps = await _make_apps(host, settings)
        gateway = Gateway(host, apps, (await load_secret_detector(host)).redact)
        work = asyncio.create_task(gateway.run())
        with on_stop_signals(work.cancel):
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()
    finally:
        lock.release()


class Gateway:
    def __init__(self, host: Host, apps: dict[str, ChatApp], hide: Callable[[str], str]) -> None:
        self._apps = apps  # those that have not stopped
        self._chats = ChatStore(host.ledger)
        self._woken = asyncio.Event()
        self._say = partial(_say, host, "")
        self._line = Line(host, self._woken.set, self._say)
        self._means = Means(host, self._chats, self._line, hide, self._woken.set)
        self._conversations: dict[int, Conversation] = {}

    async def run(self) -> None:
        """Until it is cancelled, or no app is left."""
        await self._chats.release_held()
        await self._chats.drop_incomplete(
            message_from_spans([Span(f"{NOT_FETCHED} Talaria stopped. Send it again.")])
        )
        tasks = [asyncio.create_task(work()) for work in (self._line.keep, self._attend, self._listen_to_all)]
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        finally:
            for task in reversed(tasks):
                if task is tasks[0]:  # a message whose turn ends with the link must not count as dealt with
                    await asyncio.gather(*(each.close() for each in self._conversations.values()))
                task.cancel()
                await asyncio.wait([task])

    def _conversation_of(self, chat: Chat) -> Conversation:
        if chat.id not in self._conversations:
            self._conversations[chat.id] = Conversation(self._means, self._apps[chat.app], chat)
        return self._conversations[chat.id]

    async def _listen_to_all(self) -> None:
        await self._line.is_up.wait()
        self._say(f"The gateway is ready for {', '.join(self._apps)}.")
        await asyncio.gather(*map(self._listen, list(self._apps.values())))
        raise AgentError("No chat app is left running.")

    async def _listen(self, app: ChatApp) -> None:
        intake, failures = Intake(self._means, app, self._conversation_of), 0
        while True:
            began, fault = time.monotonic(), Exception("It stopped listening.")
            try:
                await app.adapter.listen(intake.receive)
            except ChatError as error:
                app.warn(f"{error} It is stopped until the gateway starts again.")
                del self._apps[app.name]
                return
            except Exception as error:  # an adapter may be anyone's
                is_known = isinstance(error, (TryLaterError, *EXPECTED_ERRORS))
                log.warning("%s stopped listening", app.name, exc_info=not is_known)
                fault = error if is_known else Exception(describe_plugin_error(error))
            failures = 1 if time.monotonic() - began > _STEADY_S else failures + 1
            app.warn(f"{fault} Trying again in {wait_s(failures, fault):g} s.")
            await asyncio.sleep(wait_s(failures, fault))

    async def _attend(self) -> None:
        while True:
            self._woken.clear()
            try:
                await self._attend_once()
            except LedgerError as error:
                self._say(str(error))
                await asyncio.sleep(_AFTER_FAULT_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self._woken.wait()

    async def _attend_once(self) -> None:
        busy = await self._chats.with_pending_work()
        for session in {ask.session for ask in self._line.asks}:
            busy += await self._chats.attached_to(session)
        for chat_id in dict.fromkeys(
            [*(chat.id for chat in busy if chat.app in self._apps), *self._conversations]
        ):
            if (chat := await self._chats.get(chat_id)) and chat.app in self._apps:
                try:
                    await self._conversation_of(chat).attend(chat)
                except DamagedEntryError as error:  # which would come again at every look
                    await self._chats.attach(chat_id, None)
                    await self._conversation_of(chat).say(f"{error} Your next message starts a new session.")
                if self._conversations[chat_id].is_idle:
                    del self._conversations[chat_id]
            elif conversation := self._conversations.pop(chat_id, None):
                await (conversation.close() if chat else conversation.abandon())


async def _make_apps(host: Host, settings: Settings) -> dict[str, ChatApp]:
    """Those that can start. Raises ConfigError if none can."""
    apps, added = {}, await from_plugins(host, settings, partial(_say, host, ""))
    for name, own in settings.gateway.apps.items():
        warn = partial(_say, host, f"{name}: ")
        await PairingStore(host.ledger).prune(name, own.allow)
        try:
            apps[name] = await make_app(host, name, own, added.get(name), warn)
        except Exception as error:  # an adapter may be anyone's
            is_known = isinstance(error, (ChatError, *EXPECTED_ERRORS))
            log.warning("%s was not started", name, exc_info=not is_known)
            warn(f"Not started. {error if is_known else describe_plugin_error(error)}")
    if not apps:
        raise ConfigError("No chat app could be started.")
    return apps


def _say(host: Host, lead: str, text: str) -> None:
    log.info("%s%s", lead, text)
    remark(lead + host.detector.redact(text))
