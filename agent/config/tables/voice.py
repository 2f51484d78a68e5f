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
    language: Annotated[str, Field(pattern=r"^[a-z]{2,3}$")] | None = None  # None: it is detected
    longest_s: PositiveInt = 600
    speak: Annotated[str, _engine_and_model("piper/en_US-ljspeech-medium", "openai/tts-1")] | None = None
    speaker: str = "alloy"  # one of a hosted model's voices


class ImageSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    model: Annotated[str, _engine_and_model("openai/gpt-image-1")] | None = None
