"""A chat adapter that listens in a thread, with no gateway behind it."""

import asyncio
import queue
import threading
from contextlib import suppress

from agent.runtime.plugin_interfaces.chat_adapter import ChatError, ChatSetup, Outgoing, Span
from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, query
from tests.rig.model_server import call, say


class Listener:
    """`with` listens, and may be entered again as after a restart. It is its own bookmark."""

    def __init__(self, make, settings, secret, admitted=()):
        self.place, self.warnings, self.standings = "", [], dict.fromkeys(admitted, "admitted")
        self.fails_on = None  # the text of a message that cannot be stored
        self.files = []  # each one's bytes, or its error
        self.most_bytes = 10_000
        self._heard = queue.Queue()
        self._make = lambda: make(ChatSetup(settings, secret, self, self.warnings.append, self._standing))
        self.adapter = self._make()

    def __enter__(self):
        self.adapter, self._loop = self._make(), asyncio.new_event_loop()
        self._task = self._loop.create_task(self._listen())
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=(self._task,))
        self._thread.start()
        eventually(lambda: self.place or self._task.done())
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(PATIENCE_S)
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()

    async def read(self):
        return self.place

    async def write(self, place):
        self.place = place

    def next(self):
        """The next message, or else what ended the listening is raised."""
        if isinstance(heard := self._heard.get(timeout=PATIENCE_S), Exception):
            raise heard
        return heard

    def send(self, conversation, *spans, key="key", speech=None):
        spans = [Span(span) if isinstance(span, str) else span for span in spans]
        asyncio.run(
            self.adapter.send(Outgoing(id=key, conversation=conversation, spans=spans, speech=speech))
        )

    def warned(self, text):
        return eventually(lambda: next((each for each in self.warnings if text in each), None))

    async def _standing(self, sender):
        return self.standings.get(sender, "stranger")

    async def _listen(self):
        with suppress(asyncio.CancelledError):
            try:
                await self.adapter.listen(self._receive)
            except Exception as error:  # noqa: BLE001 - `next` raises it
                self._heard.put(error)

    async def _receive(self, incoming):
        if incoming.text == self.fails_on:
            raise RuntimeError("not stored")
        for attachment in incoming.attachments:
            try:
                self.files.append(await attachment.fetch(self.most_bytes))
            except ChatError as error:
                self.files.append(error)
        self._heard.put(incoming)


def approve_across_a_restart(gateway, model, project, write, wait_for):
    """An admitted user has a command run. `wait_for(text)` gives the bot's message with that text in it."""
    model.play(call("run_command", command="echo ran >> log"), say("It is logged."), say("Once only."))
    write("Log a line")
    code = wait_for("!approve ").partition("!approve ")[2][:5]
    assert not (project / "log").exists()
    write(f"!approve {code}")
    wait_for("It is logged.")
    assert gateway.stop() == 0

    write("How often?")
    gateway.start()
    wait_for("Once only.")

    asked = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]
    assert [sum(text in str(each) for each in asked) for text in ("Log a line", "How often?")] == [1, 1]
    assert (len(model.requests), (project / "log").read_text()) == (3, "ran\n")


def wait_until_listening(gateway):
    """What is written before an adapter has first marked its place is never run."""
    eventually(lambda: query(gateway.home, "SELECT 1 FROM chat_bookmarks"))
