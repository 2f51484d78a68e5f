"""`worker.py JOB ARGUMENT...` does one slow job with audio, from standard input to standard output.

It is a process of its own so that a cancel can end it, its memory is given back, and a decoder's crash on a
stranger's file harms nothing. It imports nothing of Talaria's.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

BAD_AUDIO_EXIT_CODE = 3
DOWNLOAD_MARKER = "talaria-downloading "  # It is written to standard error when a download begins.

_WHISPER_RATE = 16_000
_WHISPER_WINDOW_S = 30  # Whisper takes in this much audio at once.
_INT16_RANGE = 32_768
_OPUS_RATE = 48_000
_OPUS_BIT_RATE = 32_000
_FFMPEG_FORMAT_NAMES = {"webm": "matroska", "m4a": "mov"}
_PIPER_VOICES_REPOSITORY = "rhasspy/piper-voices"
# As in "en_US-ljspeech-medium".
_PIPER_VOICE_NAME = r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<speaker>\w+)-(?P<quality>\w+)"


class BadAudioError(Exception):
    pass


def _decode_frames(data: bytes, audio_format: str, rate: int) -> Iterator[Any]:
    """Yield the recording as PyAV frames of 16-bit mono at `rate`. Raises BadAudioError."""
    import av

    resampler = av.AudioResampler(format="s16", layout="mono", rate=rate)
    # The format is named, since FFmpeg would otherwise follow a playlist to other files and hosts.
    ffmpeg_format = _FFMPEG_FORMAT_NAMES.get(audio_format, audio_format)
    try:
        with av.open(io.BytesIO(data), "r", ffmpeg_format, metadata_errors="ignore") as file:
            if not file.streams.audio:
                raise BadAudioError("It has no sound track.")
            for frame in file.decode(audio=0):
                frame.pts = None
                yield from resampler.resample(frame)
            yield from resampler.resample(None)
    except (av.FFmpegError, ValueError, OSError) as error:
        why = getattr(error, "strerror", None) or error
        raise BadAudioError(f"It is damaged ({why}). Record it again.") from error


def _fetch_from_hub(fetch: Callable[..., str], name: str) -> str:
    """Return the path that `fetch` gives. The network is used only if Hugging Face's cache lacks it."""
    try:
        return fetch(local_files_only=True)
    except OSError:
        print(f"{DOWNLOAD_MARKER}{name}", file=sys.stderr, flush=True)

    try:
        return fetch(local_files_only=False)
    except Exception as error:  # The hub's client raises the errors of many libraries.
        why = " ".join(str(error).split())[:300]
        raise OSError(f"It could not be downloaded. Check the name and the network. {why}") from error


def _whisper_folder(model: str) -> str:
    """The folder of a Whisper model that is given by its path or its name, downloaded if need be."""
    from faster_whisper import download_model

    def require_complete(folder: str) -> str:
        # If tokenizer.json were missing, faster-whisper would download one unasked.
        for name in ("model.bin", "config.json", "tokenizer.json"):
            if not os.path.isfile(os.path.join(folder, name)):
                raise FileNotFoundError(f"{folder} has no {name}, so it is no model for faster-whisper.")
        return folder

    if os.path.isabs(model):
        return require_complete(model)
    return _fetch_from_hub(lambda **options: require_complete(download_model(model, **options)), model)


def transcribe(model: str) -> bytes:
    """Load the model, and then transcribe standard input, which may come much later.

    The input is a line "FORMAT,MAX_SECONDS,LANGUAGE" followed by the recording.
    """
    import numpy
    from faster_whisper import WhisperModel
    from faster_whisper.vad import get_vad_model

    whisper = WhisperModel(_whisper_folder(model), device="cpu", compute_type="int8")
    get_vad_model()  # This loads and caches the voice activity detector.

    options_line, _, data = sys.stdin.buffer.read().partition(b"\n")
    audio_format, max_seconds, language = options_line.decode().split(",")
    chunks = []
    sample_count = 0
    for frame in _decode_frames(data, audio_format, _WHISPER_RATE):
        chunks.append(frame.to_ndarray()[0])
        sample_count += frame.samples
        if sample_count > int(max_seconds) * _WHISPER_RATE:
            raise BadAudioError(f"It is longer than voice.longest_s, which is {max_seconds} seconds.")
    if not sample_count:
        return b""

    samples = numpy.concatenate(chunks).astype(numpy.float32) / _INT16_RANGE
    options: dict[str, Any] = {"language": language or None}
    if not language and sample_count <= _WHISPER_WINDOW_S * _WHISPER_RATE:
        # Whisper then detects the language from the encoder's one pass, and makes no second pass for that.
        options = {"language": "en", "multilingual": True}
    # Without the filter, Whisper makes up words for silence and noise.
    segments, _ = whisper.transcribe(samples, vad_filter=True, **options)
    return "".join(segment.text for segment in segments).encode()


def to_ogg(audio_format: str) -> bytes:
    """Encode the recording on standard input as Opus in an Ogg file."""
    import av

    buffer = io.BytesIO()
    with av.open(buffer, "w", "ogg") as file:
        stream = file.add_stream("libopus", rate=_OPUS_RATE, layout="mono", bit_rate=_OPUS_BIT_RATE)
        for frame in _decode_frames(sys.stdin.buffer.read(), audio_format, _OPUS_RATE):
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))  # This flushes the encoder.
    return buffer.getvalue()


def find_voice(name: str) -> bytes:
    """The path of a Piper voice's model, downloaded if need be. Its settings file is beside it."""
    from huggingface_hub import hf_hub_download

    parts = re.fullmatch(_PIPER_VOICE_NAME, name)
    if not parts:
        raise ValueError("Name a voice as in en_US-ljspeech-medium, or give an .onnx file's absolute path.")
    file = f"{parts['language']}/{parts['locale']}/{parts['speaker']}/{parts['quality']}/{name}.onnx"

    def fetch(**options: Any) -> str:
        hf_hub_download(_PIPER_VOICES_REPOSITORY, f"{file}.json", **options)
        return str(hf_hub_download(_PIPER_VOICES_REPOSITORY, file, **options))

    return os.fsencode(_fetch_from_hub(fetch, name))


def main(job: str, *arguments: str) -> None:
    jobs: dict[str, Callable[..., bytes]] = {
        "transcribe": transcribe,
        "to_ogg": to_ogg,
        "find_voice": find_voice,
    }
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # Whatever a library prints now goes to standard error, and not into the result.
        output.write(jobs[job](*arguments))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # noqa: BLE001 - Talaria reports the last line of standard error
        print("\n" + " ".join(str(error).split())[:600], file=sys.stderr)
        sys.exit(BAD_AUDIO_EXIT_CODE if isinstance(error, BadAudioError) else 1)
