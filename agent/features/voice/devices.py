"""This machine's microphone and loudspeaker, through PortAudio."""

import asyncio
import importlib
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from agent.base.errors import AgentError
from agent.features.voice.audio_format import PcmAudio
from tools.base.cancellation import uninterrupted

_RATE = 16_000  # which speech models take
_MOST_BYTES = 24_000_000  # so that a microphone that is left on cannot fill the memory
_PIECES_A_SECOND = 10


class Microphone:
    """Both methods return at once, and raise AgentError if there is no microphone to use."""

    def __init__(self) -> None:
        self._stream: Any = None
        self._heard = bytearray()

    def start(self) -> None:
        if self._stream is not None:
            return
        self._heard = bytearray()
        with _audio("The microphone") as library:
            try:
                stream = self._open(library, _RATE)
            except library.PortAudioError:  # some devices record only at their own rate
                stream = self._open(library, None)
            try:
                stream.start()
            except library.PortAudioError:
                stream.close()
                raise
        self._stream = stream

    def stop(self) -> bytes:
        """What was said since `start`, as WAV."""
        stream, self._stream = self._stream, None
        if stream is None:
            return PcmAudio(b"", _RATE).as_wav()
        with _audio("The microphone"), closing(stream):
            stream.stop()
            return PcmAudio(bytes(self._heard), int(stream.samplerate)).as_wav()

    def _open(self, library: Any, rate: int | None) -> Any:
        return library.RawInputStream(samplerate=rate, channels=1, dtype="int16", callback=self._take)

    def _take(self, data: Any, *_: object) -> None:
        if len(self._heard) < _MOST_BYTES:
            self._heard += bytes(data)


async def play(wav: bytes) -> None:
    """Returns when the sound has ended. A cancel stops it."""
    stopped = threading.Event()
    playing = asyncio.ensure_future(asyncio.to_thread(_play, wav, stopped))
    try:
        await asyncio.shield(playing)
    finally:
        stopped.set()
        await uninterrupted(asyncio.gather(playing, return_exceptions=True))


def _play(wav: bytes, stopped: threading.Event) -> None:
    if (sound := PcmAudio.from_wav(wav)) is None:
        raise AgentError("That sound cannot be played: it is not a WAV file of 16 bits.")
    piece = 2 * sound.channels * max(sound.rate // _PIECES_A_SECOND, 1)
    with (
        _audio("The loudspeaker") as library,
        library.RawOutputStream(samplerate=sound.rate, channels=sound.channels, dtype="int16") as stream,
    ):
        for start in range(0, len(sound.data), piece):
            if stopped.is_set():
                stream.abort()
                return
            stream.write(sound.data[start : start + piece])


@contextmanager
def _audio(device: str) -> Iterator[Any]:
    try:
        library = importlib.import_module("sounddevice")
    except ImportError as error:
        raise AgentError(f"{device} needs the voice extra: pip install 'talaria-acp[voice]'.") from error
    except OSError as error:
        raise AgentError(f"{device} needs PortAudio. On Debian or Ubuntu, install libportaudio2.") from error
    try:
        yield library
    except library.PortAudioError as error:
        raise AgentError(
            f"{device} cannot be used ({error.args[0]}). Check that the system has one as its default, and "
            "that the terminal may use it."
        ) from error
