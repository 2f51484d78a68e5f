"""The `[memory]` table of the settings."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
)

_ProviderName = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[\w.-]*\s*$")
]


class MemorySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    prompt_chars: NonNegativeInt = 3_000
    """How many characters of memories a new session begins with."""

    most_chars: int = Field(500, ge=1, le=20_000)
    """The number of characters in one memory."""

    most_per_scope: PositiveInt = 500
    """The number of memories in one scope: yours, a project's or a crew's."""

    most_pending: PositiveInt = 100
    """How many proposed memories may wait for review in one scope."""

    most_recalled: int = Field(10, ge=1, le=100)
    """The number of results of one search, and of memories taken from a provider for one scope."""

    learn: bool = False
    """Whether to propose lessons at the end of each turn that used a tool or a crew."""

    provider: _ProviderName = ""
    """A service that holds copies of your memories: `honcho`, or a plugin's."""

    provider_s: PositiveFloat = 10
    """The seconds to wait for that service."""

    providers: dict[str, dict[str, Any]] = {}
    """The settings of each memory provider, as a table `[memory.providers.NAME]`."""
