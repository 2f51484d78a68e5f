"""What the stand-ins for Telegram, Discord and Slack share, and an adapter run against one."""

import asyncio
import importlib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web

from agent.runtime.plugin_interfaces.chat_adapter import ChatSetup, Outgoing, Span
from tests.rig.editor import PATIENCE_S


@dataclass
class Posted:
    """A message of the bot's, as people would see it."""

    place: tuple  # the chat or channel, and the thread or None
    text: str = ""
    styled: tuple = ()  # of (style, text)
    live: tuple = ()  # what pings someone, sends a command or is previewed
    speech: bytes | None = None


def units(text):
    return len(text.encode("utf-16-le")) // 2


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


class StandIn:
    """A platform on loopback, in the test's event loop.

    Each has a `name`, a `secret`, a `wrong_secret`, the ids `alice` and `stranger`, Alice's conversation
    `direct`, and `await write(text, sender=, file=, group=, mention=, bot=)`.
    """

    def __init__(self):
        self.posted = []
        self.files = {}  # by id: the bytes, or a response
        self.downloads = []  # of (id, Authorization)
        self.failures = []  # HTTP statuses for the next messages of the bot's; 429 asks for `retry_after_s`
        self.retry_after_s = 40
        self.sockets = []  # those that get events

    async def __aenter__(self):
        app = web.Application()
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def move_to(self, host, tls):
        """From now on it has an https:// address, under a name that only a test's proxy knows."""
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://{host}:{self._runner.addresses[-1][1]}"

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    def store(self, data):
        self.files[file_id := f"F{len(self.files)}"] = data
        return file_id

    def serve_file(self, request):
        file_id = request.match_info["file"]
        self.downloads.append((file_id, request.headers.get("Authorization")))
        data = self.files[file_id]
        return web.Response(body=data) if isinstance(data, bytes) else data

    async def saw(self, text):
        return await until(lambda: next((each for each in self.posted if text in each.text), None))


class Bot:
    """An adapter, with a list in the gateway's place."""

    def __init__(self, make, platform):
        self._make, self.platform = make, platform
        self.received, self.warnings, self.place, self.task = [], [], "", None
        self.fault = None  # raised once, in place of storing a message
        self.remake()

    def remake(self, secret=None, **settings):
        settings = {"server": self.platform.url, **settings}
        self.adapter = self._make(
            ChatSetup(settings, secret or self.platform.secret, self, self.warnings.append, self.standing)
        )

    async def standing(self, sender):
        return "admitted" if sender == self.platform.alice else "stranger"

    async def read(self):
        return self.place

    async def write(self, place):
        self.place = place

    async def receive(self, incoming):
        if fault := self.fault:
            self.fault = None
            raise fault
        self.received.append(incoming)

    def begin(self):
        self.task = asyncio.create_task(self.adapter.listen(self.receive))

    async def start(self):
        self.begin()
        await self._until(lambda: self.platform.sockets)

    async def stop(self):
        if self.task and not self.task.done():
            self.task.cancel()
            with suppress(asyncio.CancelledError):
                await self.task
        await until(lambda: not self.platform.sockets)

    async def ended(self):
        await asyncio.wait_for(self.task, PATIENCE_S)

    async def heard(self, text):
        return await self._until(lambda: next((each for each in self.received if each.text == text), None))

    async def say(self, *spans, to=None, key="reply", speech=None):
        spans = [Span(span) if isinstance(span, str) else span for span in spans]
        conversation = to or self.platform.direct
        await self.adapter.send(Outgoing(id=key, conversation=conversation, spans=spans, speech=speech))
        return self.platform.posted[-1]

    @property
    def texts(self):
        return [each.text for each in self.received]

    async def _until(self, condition):
        return await until(lambda: condition() or (self.task.done() and self.task.result()))


@asynccontextmanager
async def running(kind):
    """A Bot on a new stand-in of that kind."""
    make = importlib.import_module(f"talaria.frontends.gateway.adapters.{kind.name}").make
    async with kind() as platform:
        bot = Bot(make, platform)
        try:
            yield bot
        finally:
            await bot.stop()
