"""Real Piper speaks, and real faster-whisper listens in a real `talaria acp`. .ci/speech installs them."""

import random
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from agent.features.voice.audio_format import PcmAudio
from tests.rig.editor import PATIENCE_S, RpcError
from tests.rig.machine import eventually
from tests.rig.media_server import audio, tone
from tests.rig.model_server import say

REPLY = "Please **open** the `second` file, and fix the [broken test](https://example.org/tests)."
WORDS = "please open the second file and fix the broken test"


class Booth:
    def __init__(self, folder, env, launch, project):
        self.folder, self.env, self._launch, self._project = folder, env, launch, project
        env |= {"HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1"}
        self.configure()

    def configure(self, **changes):
        chosen = {"transcribe": f"whisper/{self.folder}/whisper", "speak": "piper/en_US-ljspeech-medium"}
        lines = [f"voice.{key} = {value!r}" for key, value in (chosen | changes).items()]
        Path(self.env["TALARIA_HOME"], "config.toml").write_text("\n".join(lines))

    def run(self, *arguments):
        command = [
            self.folder / "bin/python",
            Path(__file__).with_name("support") / "speech_client.py",
            *arguments,
        ]
        done = subprocess.run(command, env=self.env, capture_output=True, timeout=PATIENCE_S)
        if done.returncode:
            raise RpcError(done.returncode, done.stderr.decode())
        return done.stdout

    def editor(self):
        editor = self._launch(command=(self.folder / "bin/python", "-m", "talaria", "acp"))
        editor.open(self._project)
        return editor


@pytest.fixture
def booth(component, env, launch, project):
    return Booth(component("speech/installed").parent, env, launch, project)


def heard_by_model(editor, model, block):
    model.play(say("On it."))
    assert editor.prompt(block) == "end_turn"
    spoken = str(model.requests[-1]["messages"][-1]["content"]).partition("speech]")[2]
    return " ".join(re.findall("[a-z]+", spoken.replace("\\n", " ").lower()))


def workers(editor):
    found = []
    for child in psutil.Process(editor.process.pid).children():
        with suppress(psutil.Error):
            found += [child] * ("transcribe" in child.cmdline())
    return found


@pytest.mark.parametrize(("form", "start"), [("wav", b"WAVEfmt"), ("ogg", b"OpusHead")])
def test_speech_made_by_piper_reaches_the_model_as_the_right_words(booth, model, form, start):
    speech, editor = booth.run("speak", REPLY, form), booth.editor()
    assert start in speech[:50]
    assert heard_by_model(editor, model, audio(speech, f"audio/{form}")).startswith(WORDS)
    assert "broken test" in str([card for card in editor.cards() if card["title"] == "Heard"])


def test_voice_notes_in_other_formats_are_understood(booth, model, tmp_path):
    (source := tmp_path / "speech.wav").write_bytes(booth.run("speak", REPLY, "wav"))
    booth.configure(language="en")
    editor = booth.editor()
    for container, codec, rate in (
        ("webm", "libopus", "48000"),
        ("mp3", "mp3", "44100"),
        ("ipod", "aac", "44100"),
        ("adts", "aac", "44100"),
        ("flac", "flac", "48000"),
        ("wav", "pcm_f32le", "8000"),
    ):
        note = booth.run("convert", source, container, codec, rate)
        assert heard_by_model(editor, model, audio(note, "audio/ogg")).startswith(WORDS), container


def test_noise_damage_and_length_are_explained(booth, model, tmp_path):
    (source := tmp_path / "long.wav").write_bytes(tone(5))
    noise = random.Random(1).randbytes(64_000)
    booth.configure(longest_s=3)
    editor = booth.editor()
    for data, cause in (
        (PcmAudio(noise, 16_000).as_wav(), "No speech was heard"),
        (b"OggS" + noise, "It is damaged"),
        (b"\0\0\0\x18ftypM4A " + noise, "It is damaged|no sound track"),
        (tone()[:30], "It is damaged"),
        (booth.run("convert", source, "ogg", "libopus", "48000"), "longer than voice.longest_s"),
    ):
        with pytest.raises(RpcError, match=cause) as error:
            editor.prompt(audio(data))
        assert error.value.code == -32602
    assert model.requests == []


def test_a_cancel_ends_the_process_that_transcribes(booth, model):
    editor = booth.editor()
    turn = editor.start_prompt(audio(tone(300)))
    [worker] = eventually(lambda: workers(editor))
    worker.suspend()  # so that it cannot finish first
    editor.cancel()
    assert turn.result(PATIENCE_S)["stopReason"] == "cancelled"
    assert not worker.is_running()
    assert model.requests == []


def test_a_process_waits_for_the_next_recording_and_ends_with_talaria(booth, model):
    speech, editor = audio(booth.run("speak", REPLY, "wav")), booth.editor()
    assert heard_by_model(editor, model, speech).startswith(WORDS)
    [spare] = eventually(lambda: workers(editor))
    assert heard_by_model(editor, model, speech).startswith(WORDS)
    assert not spare.is_running()
    [spare] = eventually(lambda: workers(editor))
    assert editor.stop() == 0
    assert not spare.is_running()


def test_the_doctor_tries_the_models(booth):
    command = [booth.folder / "bin/python", "-m", "talaria", "doctor"]
    done = subprocess.run(command, env=booth.env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert re.search(r"ok +voice +whisper/\S+ works. piper/\S+ works.", done.stdout)


def test_models_that_cannot_be_found_are_named(booth, tmp_path):
    editor = booth.editor()
    for name, cause in ((tmp_path, "has no model.bin"), ("tiny", "not be downloaded"), ("huge", "large-v3")):
        booth.configure(transcribe=f"whisper/{name}")
        with pytest.raises(RpcError, match=cause):
            editor.prompt(audio(tone()))
    assert [card["title"] for card in editor.cards()].count("Downloading whisper/tiny") == 1
    for name, cause in ((tmp_path / "my.onnx", "needs the file"), ("amy", "Name a voice as in")):
        booth.configure(speak=f"piper/{name}")
        with pytest.raises(RpcError, match=cause):
            booth.run("speak", "Hello", "wav")


def test_portaudio_records_and_plays_on_a_sound_card_made_of_files(booth, tmp_path):
    sound = PcmAudio.from_wav(tone(2)).data
    (tmp_path / "said.raw").write_bytes(sound)
    (tmp_path / "reply.wav").write_bytes(tone(2))
    booth.env["ALSA_CONFIG_PATH"] = str(card := tmp_path / "alsa.conf")

    card.write_text("pcm.default { type absent }")
    with pytest.raises(RpcError, match="The microphone cannot be used"):
        booth.run("record", "1")
    files = f'file "{tmp_path}/played.raw" infile "{tmp_path}/said.raw"'
    card.write_text(f"pcm.default {{ type file {files} format raw slave.pcm {{ type null }} }}")
    booth.run("play", tmp_path / "reply.wav")
    assert sound[:32_000] in (tmp_path / "played.raw").read_bytes()
    card.write_text(card.read_text().replace(f"{tmp_path}/played.raw", "/dev/null"))
    assert sound[:32_000] in PcmAudio.from_wav(booth.run("record", str(len(sound)))).data
