"""Runs the gateway: every app's listener, the connection to a host, and the conversations that have work."""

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
from talaria.frontends.gateway.adapter_factory import ConfiguredApp, load_plugin_adapters, make_app
from talaria.frontends.gateway.conversation import NOT_FETCHED, ActiveConversation, GatewayContext
from talaria.frontends.gateway.host_connection import HostConnection
from talaria.frontends.gateway.intake import MessageIntake
from talaria.frontends.gateway.outbox import retry_delay_s
from talaria.terminal.output import print_status

log = logging.getLogger(__name__)

_POLL_S = 0.5  # Polling finds what other processes write: a job's result, an editor's turn, a revocation.
_BACKOFF_RESET_S = 60  # A listener that has lasted this long starts its backoff afresh.
_PAUSE_AFTER_ERROR_S = 5


async def run_gateway(host: Host) -> None:
    """Serve the configured chat apps until a stop signal comes. Only one gateway may run for a home."""
    settings = (await host.settings()).settings
    if not settings.gateway.apps:
        raise ConfigError(f"No chat app is set up. Add [gateway.telegram], say, to {host.home.config}.")

    await ChatStore(host.ledger).all()  # Opening the ledger creates the folder that the lock is in.
    lock = FileLock(host.home.data_folder / "gateway.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise AgentError("A gateway is running for this home already. Stop that one first.") from None

    try:
        apps = await _make_apps(host, settings)
        gateway = Gateway(host, apps, (await load_secret_detector(host)).redact)
        task = asyncio.create_task(gateway.run())
        with on_stop_signals(task.cancel):
            await asyncio.wait([task])
        if not task.cancelled():
            task.result()
    finally:
        lock.release()


class Gateway:
    def __init__(self, host: Host, apps: dict[str, ConfiguredApp], redact: Callable[[str], str]) -> None:
        self._running_apps = apps
        self._chats = ChatStore(host.ledger)
        self._woken = asyncio.Event()
        self._report = partial(_report_to_operator, host, "")
        self._connection = HostConnection(host, self._woken.set, self._report)
        self._context = GatewayContext(host, self._chats, self._connection, redact, self._woken.set)
        self._conversations: dict[int, ActiveConversation] = {}

    async def run(self) -> None:
        """Run until this is cancelled, or no app is left."""
        await self._chats.release_held()
        notice = message_from_spans([Span(f"{NOT_FETCHED} Talaria stopped. Send it again.")])
        await self._chats.drop_incomplete(notice)

        connection = asyncio.create_task(self._connection.stay_connected())
        updates = asyncio.create_task(self._keep_conversations_updated())
        listeners = asyncio.create_task(self._listen_to_all_apps())
        try:
            done, _ = await asyncio.wait(
                [connection, updates, listeners], return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                task.result()
        finally:
            await _cancel_and_wait(listeners)
            await _cancel_and_wait(updates)
            # The conversations close first: a message whose turn ends with the connection is not handled yet.
            await asyncio.gather(*(conversation.close() for conversation in self._conversations.values()))
            await _cancel_and_wait(connection)

    def _conversation_for(self, chat: Chat) -> ActiveConversation:
        if chat.id not in self._conversations:
            self._conversations[chat.id] = ActiveConversation(
                self._context, self._running_apps[chat.app], chat
            )
        return self._conversations[chat.id]

    async def _listen_to_all_apps(self) -> None:
        await self._connection.connected.wait()
        self._report(f"The gateway is ready for {', '.join(self._running_apps)}.")
        await asyncio.gather(*(self._listen(app) for app in self._running_apps.values()))
        raise AgentError("No chat app is left running.")

    async def _listen(self, app: ConfiguredApp) -> None:
        """Run an app's listener, and restart it with backoff. A ChatError stops the app for good."""
        intake = MessageIntake(self._context, app, self._conversation_for)
        failures = 0
        while True:
            started_at = time.monotonic()
            problem = Exception("It stopped listening.")
            try:
                await app.adapter.listen(intake.receive)
            except ChatError as error:
                app.warn(f"{error} It is stopped until the gateway starts again.")
                del self._running_apps[app.name]
                return
            except Exception as error:  # A plugin's adapter may raise anything.
                is_expected = isinstance(error, (TryLaterError, *EXPECTED_ERRORS))
                log.warning("%s stopped listening", app.name, exc_info=not is_expected)
                problem = error if is_expected else Exception(describe_plugin_error(error))

            if time.monotonic() - started_at > _BACKOFF_RESET_S:
                failures = 0
            failures += 1
            delay_s = retry_delay_s(failures, problem)
            app.warn(f"{problem} Trying again in {delay_s:g} s.")
            await asyncio.sleep(delay_s)

    async def _keep_conversations_updated(self) -> None:
        """Update the conversations whenever the gateway is woken, and at every poll."""
        while True:
            self._woken.clear()
            try:
                for chat_id in await self._chat_ids_to_update():
                    await self._update_conversation(chat_id)
            except LedgerError as error:
                self._report(str(error))
                await asyncio.sleep(_PAUSE_AFTER_ERROR_S)

            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self._woken.wait()

    async def _chat_ids_to_update(self) -> list[int]:
        """List the chats that have stored work, a pending permission request, or an active conversation."""
        busy = await self._chats.with_pending_work()
        for session in {request.session for request in self._connection.pending_requests}:
            busy += await self._chats.attached_to(session)
        busy_ids = [chat.id for chat in busy if chat.app in self._running_apps]
        return list(dict.fromkeys([*busy_ids, *self._conversations]))

    async def _update_conversation(self, chat_id: int) -> None:
        """Update one conversation. Drop it if it is idle, its app has stopped or its chat is gone."""
        chat = await self._chats.get(chat_id)
        if not chat or chat.app not in self._running_apps:
            conversation = self._conversations.pop(chat_id, None)
            if conversation and chat:
                await conversation.close()
            elif conversation:
                await conversation.abandon()
            return

        conversation = self._conversation_for(chat)
        try:
            await conversation.update(chat)
        except DamagedEntryError as error:  # It would be raised again at every update of this session.
            await self._chats.attach(chat_id, None)
            await conversation.say(f"{error} Your next message starts a new session.")
        if conversation.is_idle:
            del self._conversations[chat_id]


async def _make_apps(host: Host, settings: Settings) -> dict[str, ConfiguredApp]:
    """Create the apps that can start, and warn of the others. Raises ConfigError if none can."""
    plugin_adapters = await load_plugin_adapters(host, settings, partial(_report_to_operator, host, ""))
    apps = {}
    for name, app_settings in settings.gateway.apps.items():
        warn = partial(_report_to_operator, host, f"{name}: ")
        await PairingStore(host.ledger).prune(name, app_settings.allow)
        try:
            apps[name] = await make_app(host, name, app_settings, plugin_adapters.get(name), warn)
        except Exception as error:  # A plugin's adapter may raise anything.
            is_expected = isinstance(error, (ChatError, *EXPECTED_ERRORS))
            log.warning("%s was not started", name, exc_info=not is_expected)
            warn(f"Not started. {error if is_expected else describe_plugin_error(error)}")
    if not apps:
        raise ConfigError("No chat app could be started.")
    return apps


async def _cancel_and_wait(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _report_to_operator(host: Host, prefix: str, text: str) -> None:
    """Write a line to the log, and to the terminal with its secrets masked."""
    log.info("%s%s", prefix, text)
    print_status(prefix + host.detector.redact(text))
