"""Speech to text and back, by whichever engines the settings name."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from agent.base.errors import BadRequestError, ConfigError, ModelError
from agent.config.settings import Settings
from agent.features.voice.audio_format import FORMS, PcmAudio, detect_audio_format
from agent.features.voice.local import Local
from agent.features.voice.services import SpeechServices
from agent.models.interface import Notify
from agent.transcript.events import Notice
from sessions.ledger.errors import LedgerError
from sessions.ledger.values import Usage
from sessions.stores.charges import add_charge
from tools.base.cancellation import uninterrupted

T = TypeVar("T")

NO_SPEECH = "No speech was heard in the audio. Check the microphone, and say it again."
_MOST_BYTES = 25_000_000  # which is OpenAI's limit too
_FREE = Usage(input_tokens=0, output_tokens=0, cost_usd=0)


@dataclass(frozen=True)
class Heard:
    model: str
    text: str  # empty if there was no speech
    usage: Usage


class SpeechEngine:
    """Every failure is an AgentError. A cancel ends the work, in whichever process it runs."""

    def __init__(
        self, services: SpeechServices, settings: Settings, tell: Notify = lambda notice: None
    ) -> None:
        """`tell` hears of waits, such as for a download."""
        self._services = services
        self._settings = settings.voice
        self._tell = tell
        self._local = Local(services.processes, services.pool, tell)
        self._running: set[asyncio.Task[Any]] = set()

    async def transcribe(self, data: bytes, mime_type: str) -> str:
        """What a provider charges for this, and for `speak`, is kept in the ledger apart from any session."""
        heard = await self.hear(data, mime_type)
        if heard.usage is not _FREE:
            await self._charge(heard.model, "transcription", heard.usage)
        if not heard.text:
            raise BadRequestError(NO_SPEECH)
        return heard.text

    async def check(self, data: bytes, mime_type: str) -> str:
        """Its format, unless it can be told at no cost that it is of no use."""
        return await asyncio.to_thread(_checked_form, data, mime_type, self._settings.longest_s)

    async def hear(self, data: bytes, mime_type: str) -> Heard:
        """As `transcribe`, for one who keeps accounts: silence too may have been paid for."""
        return await self._until_closed(self._hear(data, mime_type))

    async def speak(self, text: str, form: Literal["wav", "ogg"] = "wav") -> bytes:
        """`text` is Markdown. An Ogg file holds Opus, as voice notes do."""
        return await self._until_closed(self._speak(text, form))

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _until_closed(self, work: Coroutine[Any, Any, T]) -> T:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        return await task

    async def _hear(self, data: bytes, mime_type: str) -> Heard:
        settings = self._settings
        if (name := settings.transcribe) is None:
            raise self._not_set_up("Transcription", 'transcribe = "whisper/small"')
        form = await self.check(data, mime_type)
        engine, _, model = name.partition("/")
        if engine == "whisper":
            text, usage = await self._local.transcribe(model, data, form, settings), _FREE
        else:
            fields = {"file": data, "form": form, "language": settings.language}
            made = await self._services.media.request(self._tell, "transcription", name, **fields)
            text, usage = made.text, made.usage
        return Heard(name, text.strip() if any(map(str.isalnum, text)) else "", usage)

    async def _speak(self, text: str, form: str) -> bytes:
        if (name := self._settings.speak) is None:
            raise self._not_set_up("Speech", 'speak = "piper/en_US-ljspeech-medium"')
        if not (words := await asyncio.to_thread(_spoken, text)):
            raise BadRequestError("There are no words in that to read out.")
        engine, _, model = name.partition("/")
        if engine == "piper":
            data = await self._local.speak(model, words)
        else:
            wanted = "opus" if form == "ogg" else "wav"
            fields = {"input": words, "voice": self._settings.speaker, "response_format": wanted}
            made = await self._services.media.request(self._tell, "speech", name, **fields)
            await self._charge(name, "speech", made.usage)
            data = made.data
        given = detect_audio_format(data)
        if given and given != form == "ogg":
            return await self._local.to_ogg(data, given)
        if given != form:
            raise ModelError(
                f"{name} sent {given or 'no audio'} when asked for {form}. Choose another model."
            )
        return data

    async def _charge(self, name: str, purpose: str, usage: Usage) -> None:
        try:
            await uninterrupted(add_charge(self._services.ledger, name, purpose, usage))
        except LedgerError as error:  # what was paid for is still given
            self._tell(Notice("warning", f"The cost of the {purpose} was not recorded", str(error)))

    def _not_set_up(self, what: str, example: str) -> ConfigError:
        return ConfigError(
            f"{what} is not set up. In {self._services.config_file}, under [voice], put {example} to do it "
            "on this machine, or name a provider's model there."
        )


def _checked_form(data: bytes, mime_type: str, longest_s: int) -> str:
    if not data:
        raise BadRequestError("The audio is empty. Record it again.")
    if len(data) > _MOST_BYTES:
        raise BadRequestError(
            f"The audio has {len(data):,} bytes, and the most is {_MOST_BYTES:,}. Split it."
        )
    if (form := detect_audio_format(data)) is None:
        raise BadRequestError(f"The audio, sent as {mime_type[:60]!r}, is damaged or is not {FORMS}.")
    if samples := PcmAudio.from_wav(data):
        if samples.seconds > longest_s:
            raise BadRequestError(f"The audio is longer than voice.longest_s, which is {longest_s} seconds.")
        if samples.is_silent:
            raise BadRequestError(NO_SPEECH)
    return form


def _spoken(text: str) -> str:
    from agent.features.voice.spoken_text import markdown_to_spoken_text  # the parser is slow to import

    return markdown_to_spoken_text(text)
