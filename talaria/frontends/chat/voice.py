"""Push-to-talk, and replies that are read aloud."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Literal

from agent.base.errors import AgentError
from agent.features.voice.devices import Microphone, play
from agent.features.voice.speech import Voice
from agent.host.host import Host
from agent.transcript.events import Notice
from talaria.frontends.chat.client import Client

State = Literal["", "recording", "transcribing", "speaking"]


class Talk:
    """It does one thing at a time, so that the microphone never hears the loudspeaker."""

    def __init__(self, host: Host, client: Client) -> None:
        self.state: State = ""
        self.speaks = False
        self._host, self._client = host, client
        self._microphone = Microphone()
        self._voice: Voice | None = None
        self._task: asyncio.Task[None] | None = None

    def press(self, heard: Callable[[str], None]) -> None:
        """Start to record, or stop and give the words to `heard`."""
        try:
            if self.state == "recording":
                self._enter("")
                self._begin("transcribing", self._transcribe(self._microphone.stop(), heard))
            elif self.state != "transcribing":
                self.stop()
                self._microphone.start()
                self._enter("recording")
        except AgentError as error:
            self._client.tell("error", "Nothing was recorded", str(error))

    def switch_speech(self) -> None:
        self.speaks = not self.speaks
        if self.state == "speaking":
            self.stop()
        self._client.tell("info", f"Replies are {'now' if self.speaks else 'no longer'} spoken.")

    def stop(self) -> None:
        """Drop the recording, or fall silent."""
        if self._task:
            self._task.cancel()
        if self.state == "recording":
            with suppress(AgentError):
                self._microphone.stop()
        self._enter("")

    async def speak_replies(self) -> None:
        while True:
            reply = await self._client.replies.get()
            if self.speaks and self.state in ("", "speaking"):
                self.stop()
                self._begin("speaking", self._speak(reply))

    async def close(self) -> None:
        self.stop()
        if self._task:
            await asyncio.wait([self._task])
        if self._voice:
            await self._voice.close()

    def _tell(self, notice: Notice) -> None:
        self._client.tell(notice.severity, notice.title, notice.detail)

    def _enter(self, state: State) -> None:
        self.state = state
        self._client.changed.set()

    def _begin(self, state: State, work: Coroutine[Any, Any, None]) -> None:
        def end(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task is self._task and self.state == state:
                self._enter("")

        self._enter(state)
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(end)

    async def _fresh_voice(self) -> Voice:
        """With the settings as they are now, since an error may just have sent the user to change them."""
        settings = (await self._host.settings(self._client.transcript.cwd)).settings
        before, self._voice = self._voice, Voice(self._host.speech, settings, self._tell)
        if before:
            await before.close()
        return self._voice

    async def _transcribe(self, wav: bytes, heard: Callable[[str], None]) -> None:
        try:
            heard(await (await self._fresh_voice()).transcribe(wav, "audio/wav"))
        except AgentError as error:
            self._client.tell("error", "The recording was not transcribed", str(error))

    async def _speak(self, reply: str) -> None:
        try:
            await play(await (await self._fresh_voice()).speak(reply))
        except AgentError as error:
            self._client.tell("error", "The reply was not spoken", str(error))
