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

    prompt_chars: NonNegativeInt = 3_000  # of the memories that a new session begins with
    most_chars: int = Field(500, ge=1, le=20_000)  # of one memory
    most_per_scope: PositiveInt = 500
    most_pending: PositiveInt = 100
    most_recalled: int = Field(10, ge=1, le=100)
    learn: bool = False
    provider: _ProviderName = ""
    provider_s: PositiveFloat = 10
    providers: dict[str, dict[str, Any]] = {}
