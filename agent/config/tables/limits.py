"""The `[limits]` table of the settings. The limits that tools obey are in its base class."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tools.base.limits import MIB, ToolLimits


class Limits(ToolLimits):
    message_bytes: PositiveInt = 64 * MIB
    message_depth: int = Field(200, ge=16, le=500)
    model_calls: PositiveInt = 200
    turn_s: PositiveFloat | None = None
    turn_usd: PositiveFloat | None = None
    session_usd: PositiveFloat | None = None
    subagents: PositiveInt = 8
    subagent_depth: int = Field(3, ge=0, le=10)
    repeats: int = Field(8, ge=2)
    model_retries: NonNegativeInt = 8
    model_backoff_s: PositiveFloat = 0.5
    model_wait_s: PositiveFloat = 120
    model_first_token_s: PositiveFloat = 600
    model_idle_s: PositiveFloat = 300
    model_silence_s: PositiveFloat = 600  # sets both of those
    plugin_s: PositiveFloat = 30
    instruction_bytes: PositiveInt = 32_000
    lease_s: float = Field(5, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _apply_silence_to_both_timeouts(cls, table: Any) -> Any:
        """Make `model_silence_s` the default of `model_first_token_s` and `model_idle_s`."""
        if not isinstance(table, dict):
            return table
        silence_s = table.get("model_silence_s")
        if isinstance(silence_s, int | float) and silence_s > 0:
            return {"model_first_token_s": silence_s, "model_idle_s": silence_s, **table}
        return table
