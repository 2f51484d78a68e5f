"""The failures that reach the user. Each message names the cause and the remedy."""

from sessions.errors import LedgerError
from tools.errors import BackendError, CheckpointError


class AgentError(Exception):
    """The root of the errors below."""


class ConfigError(AgentError):
    """A settings file or variable is wrong."""


class BadRequestError(AgentError):
    """The caller asked for something that cannot be."""


class NoModelError(AgentError):
    """No model is set up, or the chosen one has no key."""


class ModelError(AgentError):
    """The model did not answer."""

    def __init__(
        self,
        message: str,
        *,
        passing: bool = False,
        retry_after_s: float | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.passing = passing  # the same request may well work in a moment
        self.retry_after_s = retry_after_s
        self.status = status  # of the HTTP response, if there was one


EXPECTED = (AgentError, LedgerError, CheckpointError, BackendError)


def unexpected(error: BaseException) -> AgentError:
    """What to tell the user about a fault in Talaria itself."""
    return AgentError(
        f"Talaria failed unexpectedly ({type(error).__name__}: {error}). Your sessions are kept, so try "
        "again. `talaria doctor` names the log file, which has the details."
    )
