"""Recognises audio formats, and reads and writes plain WAV, without needing a decoder."""

import io
import re
import wave
from array import array
from dataclasses import dataclass

# The bytes with which each format begins, by its file extension.
_SIGNATURES = {
    "wav": rb"RIFF....WAVE",
    "ogg": rb"OggS",
    "webm": rb"\x1a\x45\xdf\xa3",
    "m4a": rb"....ftyp",
    "flac": rb"fLaC",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "mp3": rb"ID3|\xff[\xe2-\xff]",
}
SUPPORTED_FORMATS = "WAV, Ogg, WebM, M4A, FLAC, AAC or MP3"
BYTES_PER_SAMPLE = 2
_SILENCE_THRESHOLD = 40  # Out of 32,768, this is below any microphone's hiss.


def detect_audio_format(data: bytes) -> str | None:
    """The format's file extension, or None. It goes by the bytes, since chat apps mislabel what they send."""
    for extension, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return extension
    return None


@dataclass(frozen=True)
class PcmAudio:
    """Uncompressed audio: samples of 16 bits, with the channels interleaved."""

    data: bytes
    rate: int
    channels: int = 1

    @classmethod
    def from_wav(cls, data: bytes) -> "PcmAudio | None":
        """Read a WAV file. Returns None unless it is a plain one of 16 bits."""
        try:
            with wave.open(io.BytesIO(data)) as file:
                rate = file.getframerate()
                channels = file.getnchannels()
                if file.getsampwidth() != BYTES_PER_SAMPLE or not rate:
                    return None
                frame_size = BYTES_PER_SAMPLE * channels
                # A file that was streamed has no true length in its header.
                frames = file.readframes(len(data) // frame_size)
        except (wave.Error, EOFError, RuntimeError):
            return None

        whole_frames_size = len(frames) - len(frames) % frame_size
        return cls(frames[:whole_frames_size], rate, channels)

    @property
    def seconds(self) -> float:
        return len(self.data) / (BYTES_PER_SAMPLE * self.channels * self.rate)

    @property
    def is_silent(self) -> bool:
        return all(-_SILENCE_THRESHOLD < sample < _SILENCE_THRESHOLD for sample in array("h", self.data))

    def as_wav(self) -> bytes:
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setnchannels(self.channels)
            file.setsampwidth(BYTES_PER_SAMPLE)
            file.setframerate(self.rate)
            file.writeframes(self.data)
        return buffer.getvalue()
