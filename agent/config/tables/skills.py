"""The `[skills]` table of the settings."""

from pydantic import BaseModel, ConfigDict, Field


class SkillSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    prompt_bytes: int = Field(8_000, ge=500)  # for all the names and descriptions
    off: tuple[str, ...] = ()  # patterns for the names of skills and command files
    hubs: dict[str, str] = {}
