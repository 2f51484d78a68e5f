"""`worker.py JOB ARGUMENT...` does one slow job with audio, from its input to its output.

It is a process of its own so that a cancel can end it, its memory is given back, and a decoder's crash on a
stranger's file harms nothing. It imports nothing of Talaria's.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

_RATE = 16_000
_WINDOW_S = 30  # which Whisper hears at once
_OPUS_RATE = 48_000
_DEMUXERS = {"webm": "matroska", "m4a": "mov"}
_PIPER_VOICES = "rhasspy/piper-voices"
BAD_AUDIO = 3  # as an exit code


class BadAudioError(Exception):
    pass


def _frames(data: bytes, form: str, rate: int) -> Iterator[Any]:
    """In mono. The form is named, since FFmpeg would else follow a playlist to files and hosts."""
    import av

    resampler = av.AudioResampler(format="s16", layout="mono", rate=rate)
    try:
        with av.open(io.BytesIO(data), "r", _DEMUXERS.get(form, form), metadata_errors="ignore") as file:
            if not file.streams.audio:
                raise BadAudioError("It has no sound track.")
            for frame in file.decode(audio=0):
                frame.pts = None
                yield from resampler.resample(frame)
            yield from resampler.resample(None)
    except (av.FFmpegError, ValueError, OSError) as error:
        why = getattr(error, "strerror", None) or error
        raise BadAudioError(f"It is damaged ({why}). Record it again.") from error


def _from_hub(fetch: Callable[..., str], name: str) -> str:
    """What is in the cache is used with no word to the network."""
    try:
        return fetch(local_files_only=True)
    except OSError:
        print(f"talaria-downloading {name}", file=sys.stderr, flush=True)
    try:
        return fetch(local_files_only=False)
    except Exception as error:  # the hub's client raises errors of many libraries
        why = " ".join(str(error).split())[:300]
        raise OSError(f"It could not be downloaded. Check the name and the network. {why}") from error


def _whisper_folder(model: str) -> str:
    from faster_whisper import download_model

    def whole(folder: str) -> str:
        for name in ("model.bin", "config.json", "tokenizer.json"):  # the last it would fetch unasked
            if not os.path.isfile(os.path.join(folder, name)):
                raise FileNotFoundError(f"{folder} has no {name}, so it is no model for faster-whisper.")
        return folder

    if os.path.isabs(model):
        return whole(model)
    return _from_hub(lambda **options: whole(download_model(model, **options)), model)


def transcribe(model: str) -> bytes:
    """The input is a line of options and then the recording. It may come long after the model is loaded."""
    import numpy
    from faster_whisper import WhisperModel
    from faster_whisper.vad import get_vad_model

    whisper = WhisperModel(_whisper_folder(model), device="cpu", compute_type="int8")
    get_vad_model()
    heading, _, data = sys.stdin.buffer.read().partition(b"\n")
    form, longest_s, language = heading.decode().split(",")
    pieces, count = [], 0
    for frame in _frames(data, form, _RATE):
        pieces.append(frame.to_ndarray()[0])
        if (count := count + frame.samples) > int(longest_s) * _RATE:
            raise BadAudioError(f"It is longer than voice.longest_s, which is {longest_s} seconds.")
    if not count:
        return b""
    sound = numpy.concatenate(pieces).astype(numpy.float32) / 32768
    options: dict[str, Any] = {"language": language or None}
    if not language and count <= _WINDOW_S * _RATE:
        # It then detects the language from the encoder's one pass, and makes no second pass for that.
        options = {"language": "en", "multilingual": True}
    # Without the filter, Whisper makes up words for silence and noise.
    segments, _ = whisper.transcribe(sound, vad_filter=True, **options)
    return "".join(segment.text for segment in segments).encode()


def to_ogg(form: str) -> bytes:
    import av

    with av.open(target := io.BytesIO(), "w", "ogg") as file:
        stream = file.add_stream("libopus", rate=_OPUS_RATE, layout="mono", bit_rate=32_000)
        for frame in (*_frames(sys.stdin.buffer.read(), form, _OPUS_RATE), None):
            file.mux(stream.encode(frame))
    return target.getvalue()


def find_voice(name: str) -> bytes:
    """The path of a Piper voice, which has its settings beside it."""
    from huggingface_hub import hf_hub_download

    if not (parts := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", name)):
        raise ValueError("Name a voice as in en_US-ljspeech-medium, or give an .onnx file's absolute path.")
    file = f"{parts[2]}/{parts[1]}/{parts[3]}/{parts[4]}/{name}.onnx"

    def fetch(**options: Any) -> str:
        hf_hub_download(_PIPER_VOICES, f"{file}.json", **options)
        return str(hf_hub_download(_PIPER_VOICES, file, **options))

    return os.fsencode(_from_hub(fetch, name))


def main(job: str, *arguments: str) -> None:
    jobs: dict[str, Callable[..., bytes]] = {each.__name__: each for each in (transcribe, to_ogg, find_voice)}
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # so that nothing a library prints is taken for the result
        output.write(jobs[job](*arguments))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # noqa: BLE001 - reported to Talaria
        print("\n" + " ".join(str(error).split())[:600], file=sys.stderr)
        sys.exit(BAD_AUDIO if isinstance(error, BadAudioError) else 1)
