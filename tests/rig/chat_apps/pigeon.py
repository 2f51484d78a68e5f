"""The platform of the chat app that `pigeon_plugin` adds, and the people who write in it."""

import itertools
import json
import re
import shutil
from pathlib import Path

from tests.rig.chat_apps.gateway import Gateway
from tests.rig.editor import PATIENCE_S
from tests.rig.machine import eventually, query

TOKEN = "coo-coo-ca-choo"


class Loft:
    """Ann and Bob are listed. `settings` are further keys of [gateway.pigeon], and further tables."""

    def __init__(self, env, settings=""):
        self.home = Path(env["TALARIA_HOME"])
        self.folder, self.project = self.home.parent / "loft", self.home.parent / "project"
        for folder in (self.folder, self.project, self.home / "plugins"):
            folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("pigeon_plugin.py"), self.home / "plugins" / "pigeon.py")
        table = f"[gateway.pigeon]\nfolder = '{self.project}'\nloft = '{self.folder}'\nallow = ['ann', 'bob']"
        self.gateway = Gateway(env | {"TALARIA_PIGEON_TOKEN": TOKEN}, f"{table}\n{settings}")
        self._numbers = itertools.count(1)

    def chat(self, sender="ann"):
        return Chat(self, f"chat-{next(self._numbers)}", sender)

    def put(self, suffix, text):
        path = self.folder / f"{next(self._numbers):06}.tmp"
        path.write_text(text)
        return path.rename(path.with_suffix(f".{suffix}"))

    def plan(self, moment, *mishaps):
        """Each is "kill", "limit", "refuse", "bug", "none", or "down", which lasts as long as its file."""
        return [self.put(moment, mishap) for mishap in mishaps]

    def log(self, name):
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Chat:
    def __init__(self, loft, name, sender):
        self.loft, self.name, self.sender = loft, name, sender
        self._numbers, self._read = itertools.count(1), 0

    def post(self, text, *attachments, **fields):
        """An attachment is a kind, a MIME type and the name of a file in the loft's folder."""
        usual = {"id": f"m{next(self._numbers)}", "conversation": self.name, "sender": self.sender}
        return self.loft.put("in", json.dumps({**usual, "text": text, "attachments": attachments, **fields}))

    def write(self, text, *attachments, **fields):
        """Returns once the gateway has acknowledged it."""
        path = self.post(text, *attachments, **fields)
        eventually(lambda: not path.exists())

    @property
    def messages(self):
        return [message for message in self.loft.log("sent") if message["to"] == self.name]

    @property
    def texts(self):
        return ["".join(text for text, _ in message["spans"]) for message in self.messages]

    def hear(self, words=""):
        """The next message that has `words` in it."""
        try:
            places = eventually(
                lambda: [n for n, t in enumerate(self.texts) if n >= self._read and words in t]
            )
        except AssertionError:
            said = "".join(self.loft.gateway.lines)
            raise AssertionError(f"no {words!r} in {PATIENCE_S} s: {self.texts}\n{said}") from None
        self._read = places[0] + 1
        return self.texts[places[0]]

    def ask(self, text, words="", **fields):
        self.write(text, **fields)
        return self.hear(words)

    def approval(self):
        """The code of the next one."""
        return re.search(r"!approve (\w+) Allow once", self.hear("Allow once"))[1]

    @property
    def session(self):
        rows = query(self.loft.home, "SELECT session FROM chats WHERE conversation = ?", self.name)
        return rows[0][0] if rows else None

    def settle(self):
        """Wait until all that it sent is dealt with, and all that it is owed is sent."""
        waiting = """SELECT 1 FROM
            (SELECT chat, body FROM chat_inbox UNION SELECT chat, body FROM chat_outbox)
            JOIN chats ON chats.id = chat WHERE body NOTNULL AND conversation = ?"""
        eventually(lambda: not query(self.loft.home, waiting, self.name))
        return self.texts
