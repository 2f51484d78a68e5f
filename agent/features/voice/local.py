"""Speech on this machine: faster-whisper in worker.py, and Piper as the program that it is."""

import asyncio
import json
import os
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from agent.base.errors import AgentError, BadRequestError, ConfigError
from agent.config.tables.voice import VoiceSettings
from agent.features.voice.audio_format import PcmAudio
from agent.features.voice.process_pool import SpeechProcessPool
from agent.features.voice.worker import BAD_AUDIO
from agent.models.interface import Notify
from agent.transcript.events import Notice
from tools.process.python_command import python_command
from tools.process.supervisor import ProcessSupervisor
from tools.workspace.interface import Input

_WORKER = python_command(str(Path(__file__).with_name("worker.py")))
_DOWNLOADING = b"talaria-downloading "
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_LAST_WORDS_BYTES = 2_000


class Local:
    def __init__(self, processes: ProcessSupervisor, standby: SpeechProcessPool, tell: Notify) -> None:
        self._processes = processes
        self._standby = standby
        self._tell = tell

    async def transcribe(self, model: str, data: bytes, form: str, settings: VoiceSettings) -> str:
        _require("faster_whisper", "Transcribing on this machine")
        name = f"whisper/{model}"
        job = partial(self._run, name, [*_WORKER, "transcribe", _expanded(model)])
        heading = f"{form},{settings.longest_s},{settings.language or ''}\n"
        return (await self._standby.run(name, job, heading.encode() + data)).decode()

    async def speak(self, voice: str, words: str) -> bytes:
        """As WAV."""
        _require("piper", "Speaking on this machine")
        return await self._standby.run(f"piper/{voice}", partial(self._piper, voice), words.encode())

    async def to_ogg(self, data: bytes, form: str) -> bytes:
        _require("av", "Making a voice note")
        (feed := Input()).put_nowait(data)
        feed.put_nowait(None)
        return await self._run("The Opus encoder", [*_WORKER, "to_ogg", form], feed)

    async def _piper(self, voice: str, feed: Input) -> bytes:
        """Piper is under the GPL, so no code of Talaria's imports it."""
        name, path = f"piper/{voice}", _expanded(voice)
        if not os.path.isabs(path):
            path = os.fsdecode(await self._run(name, [*_WORKER, "find_voice", voice], None))
        rate = await asyncio.to_thread(_rate_of, name, path)
        piper = python_command("-X", "utf8", "-m", "piper", "--model", path, "--output-raw")
        return PcmAudio(await self._run(name, piper, feed), rate).as_wav()

    async def _run(self, name: str, argv: Sequence[str], feed: Input | None) -> bytes:
        from tools.network.bridge import (  # too slow to import at start-up
            child_environment,
            explain_setup_failure,
        )

        output, said = bytearray(), bytearray()

        async def collect(piece: bytes) -> None:
            output.extend(piece)

        async def listen(piece: bytes) -> None:
            if _DOWNLOADING in piece:
                self._tell(Notice("info", f"Downloading {name}", "It is kept in Hugging Face's cache."))
            said[:] = (said + piece)[-_LAST_WORDS_BYTES:]

        environ = self._processes.environ
        async with child_environment({**environ, **_QUIET}) as env:
            ending = await self._processes.run(
                argv, collect, owner="voice", cwd=Path("/"), env=env, feed=feed, errors=listen
            )
        why = said.decode(errors="replace").strip().rpartition("\n")[2] or f"Its exit code is {ending.code}."
        if ending.code == BAD_AUDIO:
            raise BadRequestError(f"The audio cannot be used. {why}")
        if ending.code != 0:
            raise AgentError(f"{name} failed. {explain_setup_failure(why, environ) or why}")
        return bytes(output)


def _expanded(name: str) -> str:
    return os.path.expanduser(name)


def _rate_of(name: str, path: str) -> int:
    for needed in (path, f"{path}.json"):
        if not os.path.isfile(needed):
            raise ConfigError(f"{name} needs the file {needed}. Check voice.speak in config.toml.")
    try:
        return int(json.loads(Path(f"{path}.json").read_bytes())["audio"]["sample_rate"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ConfigError(f"{path}.json cannot be read as the settings of a Piper voice.") from error


def _require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ConfigError(f"{purpose} needs the voice extra: pip install 'talaria-acp[voice]'.")
