"""The limits on size, time and number that tools obey: the `[limits]` table of the settings."""

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

MIB = 1024 * 1024


class ToolLimits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    result_lines: int = Field(2_000, ge=20)
    result_bytes: int = Field(50_000, ge=2_000)
    editable_bytes: PositiveInt = 32 * MIB
    search_results: PositiveInt = 200
    command_timeout_s: PositiveFloat = 120
    command_max_timeout_s: PositiveFloat = 3_600
    command_output_bytes: PositiveInt = 256 * MIB
    total_output_bytes: PositiveInt = 512 * MIB
    background_commands: PositiveInt = 16
    code_calls: PositiveInt = 1_000
    checkpoint_file_bytes: PositiveInt = 10 * MIB
    checkpoint_project_bytes: PositiveInt = 1024 * MIB
    checkpoint_files: PositiveInt = 200_000
    trash_bytes: PositiveInt = 10 * 1024 * MIB
