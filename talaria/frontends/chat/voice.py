"""Push-to-talk, and replies that are read aloud."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Literal

from agent.base.errors import AgentError
from agent.features.voice.devices import Microphone, play
from agent.features.voice.speech import SpeechEngine
from agent.host.host import Host
from agent.transcript.events import Notice
from talaria.frontends.chat.controller import ChatController

VoiceState = Literal["idle", "recording", "transcribing", "speaking"]


class ChatVoice:
    """It does one thing at a time, so that the microphone never hears the loudspeaker."""

    def __init__(self, host: Host, controller: ChatController) -> None:
        self.state: VoiceState = "idle"
        self.speaks_replies = False
        self._host = host
        self._controller = controller
        self._microphone = Microphone()
        self._voice: SpeechEngine | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def is_active(self) -> bool:
        return self.state != "idle"

    def toggle_recording(self, on_transcribed: Callable[[str], None]) -> None:
        """Start to record, or stop and later give the recording's words to `on_transcribed`."""
        try:
            if self.state == "recording":
                self._set_state("idle")  # This stands if the microphone fails to stop.
                wav = self._microphone.stop()
                self._start_task("transcribing", self._transcribe(wav, on_transcribed))
            elif self.state != "transcribing":
                self.stop()
                self._microphone.start()
                self._set_state("recording")
        except AgentError as error:
            self._controller.show_notice("error", "Nothing was recorded", str(error))

    def toggle_spoken_replies(self) -> None:
        self.speaks_replies = not self.speaks_replies
        if self.state == "speaking":
            self.stop()
        message = "Replies are now spoken." if self.speaks_replies else "Replies are no longer spoken."
        self._controller.show_notice("info", message)

    def stop(self) -> None:
        """Drop the recording, or fall silent."""
        if self._task:
            self._task.cancel()
        if self.state == "recording":
            with suppress(AgentError):
                self._microphone.stop()
        self._set_state("idle")

    async def speak_replies(self) -> None:
        """Speak each turn's last reply, if that is switched on. This runs until it is cancelled."""
        while True:
            reply = await self._controller.replies.get()
            if self.speaks_replies and self.state in ("idle", "speaking"):
                self.stop()
                self._start_task("speaking", self._speak(reply))

    async def close(self) -> None:
        self.stop()
        if self._task:
            await asyncio.wait([self._task])
        if self._voice:
            await self._voice.close()

    def _show_notice(self, notice: Notice) -> None:
        self._controller.show_notice(notice.severity, notice.title, notice.detail)

    def _set_state(self, state: VoiceState) -> None:
        self.state = state
        self._controller.changed.set()

    def _start_task(self, state: VoiceState, work: Coroutine[Any, Any, None]) -> None:
        """Be in `state` while `work` runs, and then idle, unless something else has started meanwhile."""

        def become_idle(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task is self._task and self.state == state:
                self._set_state("idle")

        self._set_state(state)
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(become_idle)

    async def _fresh_voice(self) -> SpeechEngine:
        """A voice with the settings as they are now, since an error may have sent the user to change them."""
        settings = (await self._host.settings(self._controller.transcript.cwd)).settings
        previous = self._voice
        self._voice = SpeechEngine(self._host.speech, settings, self._show_notice)
        if previous:
            await previous.close()
        return self._voice

    async def _transcribe(self, wav: bytes, on_transcribed: Callable[[str], None]) -> None:
        try:
            voice = await self._fresh_voice()
            on_transcribed(await voice.transcribe(wav, "audio/wav"))
        except AgentError as error:
            self._controller.show_notice("error", "The recording was not transcribed", str(error))

    async def _speak(self, reply: str) -> None:
        try:
            voice = await self._fresh_voice()
            await play(await voice.speak(reply))
        except AgentError as error:
            self._controller.show_notice("error", "The reply was not spoken", str(error))
