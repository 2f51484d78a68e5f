"""The `[voice]` and `[images]` tables of the settings."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt


def _engine_and_model(*examples: str) -> AfterValidator:
    """Make a validator for names of the form ENGINE/MODEL. Its error message shows `examples`."""

    def check(name: str) -> str:
        engine, _, model = name.partition("/")
        if not engine or not model.strip() or not name.isprintable():
            raise ValueError(f"name it as in {' or '.join(examples)}")
        return f"{engine.lower()}/{model}"

    return AfterValidator(check)


class VoiceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    transcribe: Annotated[str, _engine_and_model("whisper/small", "openai/whisper-1")] | None = None
    """What turns speech into text: `whisper/` and a faster-whisper size, Hugging Face repository or folder;
    or `provider/model`.
    """

    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}$")] | None = None
    """The language that you speak, such as `de`. By default it is detected."""

    longest_s: PositiveInt = 600
    """The longest recording that is accepted, in seconds."""

    speak: Annotated[str, _engine_and_model("piper/en_US-ljspeech-medium", "openai/tts-1")] | None = None
    """What turns text into speech: `piper/` and the name or `.onnx` file of a Piper voice; or
    `provider/model`.
    """

    speaker: str = "alloy"
    """The voice to use with a provider's speech model."""


class ImageSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: Annotated[str, _engine_and_model("openai/gpt-image-1")] | None = None
    """The model that generates images, as `provider/model`."""
