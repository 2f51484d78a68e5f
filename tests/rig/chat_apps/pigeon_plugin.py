"""A plugin that adds a chat app whose platform is a folder. `pigeon.py` is its other end."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from talaria.plugins import Attachment, ChatError, Incoming, TryLaterError


def register(plugin):
    plugin.chat_app("pigeon", Adapter)


class Adapter:
    def __init__(self, setup):
        self.pause_s = setup.settings.get("pause_s", 0)
        self._loft, self._setup = Path(setup.settings["loft"]), setup

    async def listen(self, receive):
        self._log("starts", {"secret": self._setup.secret, "bookmark": await self._setup.bookmark.read()})
        while True:
            self._mishap("listening")
            for path in sorted(self._loft.glob("*.in")):
                fields = json.loads(path.read_text())
                attachments = tuple(self._attachment(*each) for each in fields.pop("attachments"))
                await receive(Incoming(**fields, attachments=attachments))
                self._mishap("received")
                await self._setup.bookmark.write(fields["id"])
                path.unlink()
            await asyncio.sleep(0.005)

    def fits(self, spans):
        return sum(len(span.text) for span in spans) <= self._setup.settings.get("most_chars", 4000)

    async def send(self, message):
        self._mishap("sending")
        spans, speech = [(span.text, span.style) for span in message.spans], message.speech
        fields = {"id": message.id, "to": message.conversation, "spans": spans, "at": time.monotonic()}
        self._log("sent", fields | {"speech": speech and speech.decode("latin-1")})
        self._mishap("sent")

    def _attachment(self, kind, mime_type, name):
        async def fetch(_):
            self._log("fetched", name)
            while (self._loft / f"{name}.slow").exists():
                await asyncio.sleep(0.005)
            if not (self._loft / name).exists():
                raise ChatError("The file is gone.")
            return (self._loft / name).read_bytes()

        return Attachment(kind, mime_type, fetch)

    def _log(self, name, value):
        with (self._loft / name).open("a") as file:
            file.write(json.dumps(value) + "\n")

    def _mishap(self, moment):
        """The next of those that are planned for this moment."""
        for path in sorted(self._loft.glob(f"*.{moment}"))[:1]:
            what = path.read_text()
            if what != "down":
                path.unlink()
            if what == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if what in ("limit", "down"):
                raise TryLaterError("Too many requests.", 0.05)
            if what != "none":
                raise ChatError("Forbidden.") if what == "refuse" else ZeroDivisionError(what)
