"""The `[limits]` table of the settings. The limits that tools obey are in its base class."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tools.base.limits import MIB, ToolLimits


class Limits(ToolLimits):
    message_bytes: PositiveInt = 64 * MIB
    """The size of one protocol message."""

    message_depth: int = Field(200, ge=16, le=500)
    """How deeply one protocol message may be nested."""

    model_calls: PositiveInt = 200
    """The number of model calls in one turn."""

    turn_s: PositiveFloat | None = None
    """The seconds that one turn may take, including waits for your approval."""

    turn_usd: PositiveFloat | None = None
    """The dollars that one turn may cost. It is checked before each request, so one reply may go over."""

    session_usd: PositiveFloat | None = None
    """The dollars that one session may cost. It is checked in the same way as `turn_usd`."""

    subagents: PositiveInt = 8
    """How many subagents may run at once under one session, at all levels together."""

    subagent_depth: int = Field(3, ge=0, le=10)
    """How many levels of subagents there may be. 0 removes the `delegate` tool."""

    repeats: int = Field(8, ge=2)
    """How many rounds in a row may bring no new tool call or result before the turn is stopped."""

    model_retries: NonNegativeInt = 8
    """How often one request to one model is tried again after a temporary failure."""

    model_backoff_s: PositiveFloat = 0.5
    """The seconds to wait before the first retry of a request."""

    model_wait_s: PositiveFloat = 120
    """The longest wait before a retry, in seconds."""

    model_first_token_s: PositiveFloat = 600
    """The seconds that a model may be silent before its reply begins."""

    model_idle_s: PositiveFloat = 300
    """The seconds that a model may be silent in the middle of a reply."""

    model_silence_s: PositiveFloat = 600
    """Sets both `model_first_token_s` and `model_idle_s`, except where they are given themselves."""

    plugin_s: PositiveFloat = 30
    """The seconds that a plugin may take to load, or to run one hook."""

    instruction_bytes: PositiveInt = 32_000
    """The size of one instruction file, such as AGENTS.md."""

    lease_s: float = Field(5, ge=1)
    """The seconds for which a frozen process can keep another from taking over its session."""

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
