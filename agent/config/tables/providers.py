"""The `[providers.NAME]` tables of the settings."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tools.base.setting_types import ANY_CASE

# The formats in which Talaria can talk to a provider. "chat" is OpenAI's Chat Completions.
Wire = Literal["chat", "messages", "responses", "gemini", "ollama", "litellm"]

# The ways in which a server may differ from the usual Chat Completions.
Quirk = Literal[
    "no_stream_options",  # It reports usage unasked, and rejects being asked.
    "cache_key",  # It takes OpenAI's `prompt_cache_key`.
    "openrouter",  # It takes `reasoning`, `session_id`, and `cache_control` for Claude.
    "thinking_switch",  # Thinking is turned on and off apart from its effort.
    "template_thinking",  # Thinking is set through the chat template.
    "reasoning_always",  # Each past reply must carry reasoning, even one of another model.
    "alternating",  # A user's message may only follow one of the model's.
    "short_call_ids",  # The id of a tool call must be nine letters and digits.
]


def _check_host_and_port(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:  # Reading `port` raises ValueError if it is out of range.
        raise ValueError("that is not a server's address")
    return url


_ServerUrl = Annotated[str, Field(pattern=r"^(?i)https?://\S+$"), AfterValidator(_check_host_and_port)]


class ProviderSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    base_url: _ServerUrl | None = None
    """The address of its API, such as `http://gpu-box:8000/v1`. A provider of your own needs one, unless
    `wire` is `litellm`.
    """

    key_variable: str | None = None
    """The environment variable that holds its API key."""

    wire: Annotated[Wire, ANY_CASE] | None = None
    """The format of its API. By default an address of your own is taken to speak `chat`, which is OpenAI's
    Chat Completions.
    """

    quirks: tuple[Annotated[Quirk, ANY_CASE], ...] | None = None
    """The ways in which the server differs from the usual Chat Completions. The list replaces that of a
    built-in provider.
    """

    aliases: tuple[str, ...] = ()
    """Other names by which the provider can be chosen."""
