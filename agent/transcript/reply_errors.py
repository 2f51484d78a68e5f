"""What a stored reply records about the parts of the model's text that could not be used."""

from sessions.ledger.entries import Reply

# Keys in a reply's `extra`.
MISCALL_KEY = "miscall"
OMISSION_KEY = "omission"


def unreadable_call_reason(reply: Reply) -> str:
    """Why the call that `reply` tried to make could not be read, or ""."""
    return str(reply.extra.get(MISCALL_KEY, ""))


def omission_reason(reply: Reply) -> str:
    """Why a part of what the model wrote is neither shown nor run, or ""."""
    return str(reply.extra.get(OMISSION_KEY, ""))
