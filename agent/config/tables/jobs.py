"""The [jobs] table of the settings."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

DELIVERY_SECRET = "TALARIA_DELIVERY_SECRET"  # the variable


class JobSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    tries: PositiveInt = 5
    backoff_s: PositiveFloat = 30
    longest_backoff_s: PositiveFloat = 3600
    takeovers: PositiveInt = 10

    def wait_s(self, failures: int) -> float:
        return float(min(self.backoff_s * 2 ** min(failures - 1, 60), self.longest_backoff_s))
