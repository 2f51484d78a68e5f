"""Speech to text and back, by whichever models the settings name."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from agent.base.errors import BadRequestError, ConfigError, ModelError
from agent.config.settings import Settings
from agent.features.voice.audio_format import SUPPORTED_FORMATS, PcmAudio, detect_audio_format
from agent.features.voice.local import LocalSpeech
from agent.features.voice.services import SpeechServices
from agent.models.interface import Notify
from agent.transcript.events import Notice
from sessions.ledger.errors import LedgerError
from sessions.ledger.values import Usage
from sessions.stores.charges import add_charge
from tools.base.cancellation import uninterrupted

T = TypeVar("T")

NO_SPEECH_MESSAGE = "No speech was heard in the audio. Check the microphone, and say it again."
_MAX_AUDIO_BYTES = 25_000_000  # This is OpenAI's limit too.
_LOCAL_USAGE = Usage(input_tokens=0, output_tokens=0, cost_usd=0)


@dataclass(frozen=True)
class Transcription:
    model: str
    text: str  # It is empty if there was no speech.
    usage: Usage


class SpeechEngine:
    """Transcribes and speaks. Every failure is an AgentError. A cancel ends the work, wherever it runs.

    What a provider charges for `transcribe` and `speak` is recorded in the ledger, apart from any session.
    """

    def __init__(
        self, services: SpeechServices, settings: Settings, notify: Notify = lambda notice: None
    ) -> None:
        """`notify` is told of waits, such as for a download."""
        self._services = services
        self._settings = settings.voice
        self._notify = notify
        self._local = LocalSpeech(services.processes, services.pool, notify)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def transcribe(self, data: bytes, mime_type: str) -> str:
        """Return the words in a recording. Raises BadRequestError if there are none."""
        transcription = await self.transcribe_with_usage(data, mime_type)
        if transcription.usage is not _LOCAL_USAGE:
            await self._record_charge(transcription.model, "transcription", transcription.usage)
        if not transcription.text:
            raise BadRequestError(NO_SPEECH_MESSAGE)
        return transcription.text

    async def transcribe_with_usage(self, data: bytes, mime_type: str) -> Transcription:
        """Transcribe for a caller that records the cost itself. Silence too may have been paid for."""
        return await self._run_until_closed(self._transcribe(data, mime_type))

    async def validate_audio(self, data: bytes, mime_type: str) -> str:
        """Return the recording's format. Raises BadRequestError if it is plainly of no use."""
        return await asyncio.to_thread(_validate_audio, data, mime_type, self._settings.longest_s)

    async def speak(self, text: str, form: Literal["wav", "ogg"] = "wav") -> bytes:
        """Read Markdown aloud, and return the audio. An Ogg file holds Opus, as voice notes do."""
        return await self._run_until_closed(self._speak(text, form))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run_until_closed(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` in a task that `close` can cancel."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await task

    async def _transcribe(self, data: bytes, mime_type: str) -> Transcription:
        settings = self._settings
        name = settings.transcribe
        if name is None:
            raise self._not_set_up_error("Transcription", 'transcribe = "whisper/small"')
        audio_format = await self.validate_audio(data, mime_type)

        provider, _, model = name.partition("/")
        if provider == "whisper":
            text = await self._local.transcribe(model, data, audio_format, settings)
            usage = _LOCAL_USAGE
        else:
            fields = {"file": data, "form": audio_format, "language": settings.language}
            response = await self._services.media.request(self._notify, "transcription", name, **fields)
            text = response.text
            usage = response.usage

        has_words = any(map(str.isalnum, text))
        return Transcription(name, text.strip() if has_words else "", usage)

    async def _speak(self, text: str, wanted_format: str) -> bytes:
        name = self._settings.speak
        if name is None:
            raise self._not_set_up_error("Speech", 'speak = "piper/en_US-ljspeech-medium"')
        words = await asyncio.to_thread(_to_spoken_text, text)
        if not words:
            raise BadRequestError("There are no words in that to read out.")

        provider, _, model = name.partition("/")
        if provider == "piper":
            data = await self._local.speak(model, words)
        else:
            response_format = "opus" if wanted_format == "ogg" else "wav"
            fields = {"input": words, "voice": self._settings.speaker, "response_format": response_format}
            response = await self._services.media.request(self._notify, "speech", name, **fields)
            await self._record_charge(name, "speech", response.usage)
            data = response.data

        actual_format = detect_audio_format(data)
        if actual_format == wanted_format:
            return data
        if actual_format and wanted_format == "ogg":
            return await self._local.to_ogg(data, actual_format)
        raise ModelError(
            f"{name} sent {actual_format or 'no audio'} when asked for {wanted_format}. Choose another model."
        )

    async def _record_charge(self, model: str, purpose: str, usage: Usage) -> None:
        try:
            await uninterrupted(add_charge(self._services.ledger, model, purpose, usage))
        except LedgerError as error:  # The caller still gets what was paid for.
            self._notify(Notice("warning", f"The cost of the {purpose} was not recorded", str(error)))

    def _not_set_up_error(self, ability: str, example: str) -> ConfigError:
        return ConfigError(
            f"{ability} is not set up. In {self._services.config_file}, under [voice], put {example} to do "
            "it on this machine, or name a provider's model there."
        )


def _validate_audio(data: bytes, mime_type: str, max_seconds: int) -> str:
    """Return the recording's format, after the checks that need no model. Raises BadRequestError."""
    if not data:
        raise BadRequestError("The audio is empty. Record it again.")
    if len(data) > _MAX_AUDIO_BYTES:
        raise BadRequestError(
            f"The audio has {len(data):,} bytes, and the most is {_MAX_AUDIO_BYTES:,}. Split it."
        )

    audio_format = detect_audio_format(data)
    if audio_format is None:
        raise BadRequestError(
            f"The audio, sent as {mime_type[:60]!r}, is damaged or is not {SUPPORTED_FORMATS}."
        )

    if audio := PcmAudio.from_wav(data):
        if audio.seconds > max_seconds:
            raise BadRequestError(
                f"The audio is longer than voice.longest_s, which is {max_seconds} seconds."
            )
        if audio.is_silent:
            raise BadRequestError(NO_SPEECH_MESSAGE)
    return audio_format


def _to_spoken_text(markdown: str) -> str:
    # The Markdown parser is slow to import, so that happens here, in the thread.
    from agent.features.voice.spoken_text import markdown_to_spoken_text

    return markdown_to_spoken_text(markdown)
