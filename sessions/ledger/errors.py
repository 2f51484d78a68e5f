"""What can go wrong with the ledger. Each message names the cause and the remedy."""


class LedgerError(Exception):
    """The ledger could not be read or written."""


class DamagedEntryError(LedgerError):
    """One entry cannot be read. Other sessions are not affected."""


class UnknownSessionError(LedgerError):
    """No session has this id."""

    def __init__(
        self, session_id: str, remedy: str = "`talaria sessions list` shows the stored ones."
    ) -> None:
        super().__init__(f"Session not found: {session_id[:100]}. {remedy}")


class LeaseLostError(LedgerError):
    """Another process has taken over the session, so this one may no longer write to it."""

    def __init__(self) -> None:
        super().__init__(
            "Another Talaria process took over this session while this one was not responding. "
            "The turn stopped here; send a new prompt to go on."
        )


def primary_error_code(error: BaseException) -> int:
    """Return SQLite's code for `error` without its extended bits, or 0 if SQLite did not raise it."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
