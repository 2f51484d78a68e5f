"""The bounds that tools keep to."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

MIB = 1024 * 1024


class ToolLimits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    result_lines: PositiveInt = 2_000
    result_bytes: PositiveInt = 50_000
    editable_bytes: PositiveInt = 32 * MIB
    search_results: PositiveInt = 200
    command_timeout_s: PositiveFloat = 120
    command_max_timeout_s: PositiveFloat = 3_600
    command_output_bytes: PositiveInt = 256 * MIB
