"""The failures that reach the user. Each message names the cause and the remedy."""

from typing import Literal

from sessions.ledger.errors import LedgerError
from sessions.ledger.values import Usage
from tools.base.errors import BackendError, CheckpointError


class AgentError(Exception):
    """The root of the errors below."""


class ConfigError(AgentError):
    """A settings file or variable is wrong."""


class BadRequestError(AgentError):
    """The caller asked for something that cannot be."""


class BlockedError(AgentError):
    """A hook has blocked a prompt, which no later request may hold."""


class ParkedError(AgentError):
    """A job's turn stops here for now, and stays open."""


class ShutdownError(AgentError):
    """Talaria is stopping, and has ended a turn that the user did not cancel."""


class UnknownCostError(AgentError):
    """A budget of money is set, and could not count what a model is about to cost."""


class NoModelError(AgentError):
    """No model is set up, or the chosen one has no key."""


FailureKind = Literal[
    "passing",  # the same request may well work in a moment
    "doubtful",  # it might, but few tries are worth it
    "limited",  # by a rate
    "key",
    "credit",
    "overflow",  # of the model's window
    "output_limit",  # the reply reached it, or the one asked for is too high
    "bad_tool_call",  # the server could not use a call that the model wrote
    "rejected",  # something in the request is not taken
    "missing",  # no such model or address
    "lasting",
]


class ModelError(AgentError):
    """The model did not answer."""

    def __init__(self, message: str, failure: FailureKind = "lasting") -> None:
        super().__init__(message)
        self.failure = failure
        self.status: int | None = None  # of the HTTP response, if there was one
        self.detail = ""  # in the server's own words
        self.retry_after_s: float | None = None
        self.alternatives: tuple[str, ...] = ()  # models that the same key may use instead
        self.usage: Usage | None = None  # of a whole reply that was of no use, and is paid for all the same

    @property
    def is_transient(self) -> bool:
        return self.failure in ("passing", "doubtful", "limited", "bad_tool_call")


EXPECTED_ERRORS = (AgentError, LedgerError, CheckpointError, BackendError)


def unexpected_error(error: BaseException) -> AgentError:
    """What to tell the user about a fault in Talaria itself."""
    return AgentError(
        f"Talaria failed unexpectedly ({type(error).__name__}: {error}). Your sessions are kept, so try "
        "again. `talaria doctor` names the log file, which has the details."
    )
