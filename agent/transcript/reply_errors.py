"""What a stored reply records about the parts of the model's text that could not be used."""

from sessions.ledger.entries import Reply

# Keys in a reply's `extra`.
MISCALL_KEY = "miscall"  # why its call could not be run


OMISSION_KEY = "omission"  # why a part of it is neither shown nor run


def unreadable_call_reason(reply: Reply) -> str:
    """Why the call that `reply` tried to make could not be read, or nothing."""
    return str(reply.extra.get(MISCALL_KEY, ""))


def omission_reason(reply: Reply) -> str:
    """Why a part of what the model wrote is neither shown nor run, or nothing."""
    return str(reply.extra.get(OMISSION_KEY, ""))
