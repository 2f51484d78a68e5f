import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual import events

from talaria.frontends.chat import approval_panel
from talaria.frontends.chat.start import ChatOptions, open_chat
from tests.rig.editor import PATIENCE_S
from tests.rig.model_server import say


class ChatUser:
    """A user in front of the chat, which runs in this process under Textual's pilot."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def rows(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def draft(self):
        return self.app.composer.text

    def type(self, text):
        """All at once, as a terminal passes on what was typed ahead."""
        for character in text:
            self.app.post_message(events.Key("space" if character == " " else character, character))

    async def press(self, *keys):
        for key in keys:
            self.app.post_message(events.Key(key, None))
        await self.pilot.pause(0)

    async def send(self, text):
        self.app.post_message(events.Paste(text))
        await self.until(lambda: self.draft.endswith(text))
        await self.press("enter")

    async def turn(self, text, *expected):
        await self.send(text)
        await self.see(*expected)
        await self.until(lambda: not self.app.controller.is_busy)

    async def click(self, text):
        await self.see(text)
        y, row = [(y, row) for y, row in enumerate(self.rows) if text in row][-1]
        await self.pilot.click(offset=(row.index(text), y))

    async def see(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def see_no(self, text):
        await self.until(lambda: text not in self.text)

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if self.app.fatal_error:
                raise self.app.fatal_error
            assert time.monotonic() < deadline, f"The condition never held:\n{self.text}"
            await asyncio.sleep(0.01)


@pytest.fixture
def chat(host, project, model, monkeypatch):
    monkeypatch.setattr(approval_panel, "QUIET_S", 0.01)
    model.otherwise = lambda request: say("Nothing more.")

    @asynccontextmanager
    async def start(size=(80, 24), continues=False, session=None, attaches=True, **chosen):
        options = ChatOptions(project, chosen, continues, session, attaches)
        async with open_chat(host, options) as app, app.run_test(size=size) as pilot:
            await (chat_user := ChatUser(pilot)).see("Your message")
            yield chat_user
        if app.fatal_error:
            raise app.fatal_error

    return start
