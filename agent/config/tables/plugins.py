"""The `[plugins.NAME]` tables of the settings, and `[[hooks]]`, which run shell commands."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from tools.base.setting_types import ANY_CASE

HookName = Literal[
    "session_start",
    "turn_start",
    "before_model",
    "after_model",
    "before_tool",
    "after_tool",
    "turn_end",
    "session_end",
]


class CommandHook(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    on: Annotated[HookName, ANY_CASE]
    command: str = Field(pattern=r"\S")
    tools: tuple[str, ...] | None = None  # or toolsets, for the hooks around a tool
    timeout_s: PositiveFloat = 30


class PluginSettings(BaseModel):
    """Any key that is not declared here is passed on to the plugin."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    enabled: bool = True
