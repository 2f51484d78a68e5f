"""The `[skills]` table of the settings."""

from pydantic import BaseModel, ConfigDict, Field


class SkillSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    prompt_bytes: int = Field(8_000, ge=500)
    """The room in the system prompt for the names and descriptions of all skills."""

    off: tuple[str, ...] = ()
    """Glob patterns for the names of skills and command files that are not loaded."""

    hubs: dict[str, str] = {}
    """Short names for skill hubs. Each key names one, and gives its git URL or folder."""
