"""The `[providers.NAME]` tables of the settings."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tools.base.setting_types import ANY_CASE

Wire = Literal["chat", "messages", "responses", "gemini", "ollama", "litellm"]


Quirk = Literal[
    "no_stream_options",  # it reports usage unasked, and rejects being asked
    "cache_key",  # it takes OpenAI's prompt_cache_key
    "openrouter",  # it takes `reasoning`, `session_id`, and `cache_control` for Claude
    "thinking_switch",  # thinking is turned on and off apart from its effort
    "template_thinking",  # thinking is set through the chat template
    "reasoning_always",  # each past reply must carry reasoning, even one of another model
    "alternating",  # a user's message may only follow the model's
    "short_call_ids",  # of nine letters and digits
]


def _address(url: str) -> str:
    if not urlsplit(url).hostname or urlsplit(url).port == 0:  # `port` raises if it is out of range
        raise ValueError("that is not a server's address")
    return url


class ProviderSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    base_url: Annotated[str, Field(pattern=r"^(?i)https?://\S+$"), AfterValidator(_address)] | None = None
    key_variable: str | None = None
    wire: Annotated[Wire, ANY_CASE] | None = None
    quirks: tuple[Annotated[Quirk, ANY_CASE], ...] | None = None
    aliases: tuple[str, ...] = ()
