"""The `[jobs]` table of the settings."""

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from tools.base.backoff import Backoff

# It holds the secret with which a job's result is signed when it is delivered to a webhook.
DELIVERY_SECRET_VARIABLE = "TALARIA_DELIVERY_SECRET"


class JobSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    tries: PositiveInt = 5
    """How many times a job is tried, and likewise the delivery of its result."""

    backoff_s: PositiveFloat = 30
    """The seconds to wait after the first failure. The wait doubles with each further one."""

    longest_backoff_s: PositiveFloat = 3600
    """The longest wait between two tries, in seconds."""

    takeovers: PositiveInt = 10
    """A job fails if its worker has died more often than this."""

    def wait_s(self, failures: int) -> float:
        """The seconds before a job, or its delivery, is tried again after this many failures."""
        return Backoff(self.backoff_s, self.longest_backoff_s).delay_s(failures)
