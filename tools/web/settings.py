"""The `web` table of the settings."""

from pydantic import BaseModel, ConfigDict


class WebSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
