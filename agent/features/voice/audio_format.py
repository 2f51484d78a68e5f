"""What can be told of a recording with no decoder."""

import io
import re
import wave
from array import array
from dataclasses import dataclass

_SIGNATURES = {
    "wav": rb"RIFF....WAVE",
    "ogg": rb"OggS",
    "webm": rb"\x1a\x45\xdf\xa3",
    "m4a": rb"....ftyp",
    "flac": rb"fLaC",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"ID3|\xff[\xe2-\xff]",
}
FORMS = "WAV, Ogg, WebM, M4A, FLAC, AAC or MP3"
_QUIET = 40  # of 32,768, which is below any microphone's hiss


def detect_audio_format(data: bytes) -> str | None:
    """As a file's extension. It goes by the bytes, since chat apps and browsers mislabel what they send."""
    return next((form for form, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


@dataclass(frozen=True)
class PcmAudio:
    """16 bits each, with the channels interleaved."""

    data: bytes
    rate: int
    channels: int = 1

    @classmethod
    def from_wav(cls, data: bytes) -> "PcmAudio | None":
        """None unless it is a plain WAV of 16 bits."""
        try:
            with wave.open(io.BytesIO(data)) as file:
                rate, channels = file.getframerate(), file.getnchannels()
                if file.getsampwidth() != 2 or not rate:
                    return None
                # One that was streamed has no true length in its header.
                frames = file.readframes(len(data) // (2 * channels))
        except (wave.Error, EOFError, RuntimeError):
            return None
        return cls(frames[: len(frames) - len(frames) % (2 * channels)], rate, channels)

    @property
    def seconds(self) -> float:
        return len(self.data) / (2 * self.channels * self.rate)

    @property
    def is_silent(self) -> bool:
        return all(-_QUIET < sample < _QUIET for sample in array("h", self.data))

    def as_wav(self) -> bytes:
        with wave.open(target := io.BytesIO(), "wb") as file:
            file.setparams((self.channels, 2, self.rate, 0, "NONE", ""))
            file.writeframes(self.data)
        return target.getvalue()
