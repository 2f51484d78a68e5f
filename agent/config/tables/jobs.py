"""The `[jobs]` table of the settings."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from tools.base.backoff import Backoff

# It holds the secret with which a job's result is signed when it is delivered to a webhook.
DELIVERY_SECRET_VARIABLE = "TALARIA_DELIVERY_SECRET"


class JobSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    tries: PositiveInt = 5
    backoff_s: PositiveFloat = 30
    longest_backoff_s: PositiveFloat = 3600
    takeovers: PositiveInt = 10

    def wait_s(self, failures: int) -> float:
        """The seconds before a job, or its delivery, is tried again after this many failures."""
        return Backoff(self.backoff_s, self.longest_backoff_s).delay_s(failures)
