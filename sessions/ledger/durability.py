"""Decides which entries must be on the disk before anything else happens.

The ledger is one log, so waiting for the disk at one entry also secures every entry before it.
"""

from collections.abc import Iterable

from sessions.ledger import entries

# No effect and no promise to the user follows one of these without another entry in between. A prompt is
# on the disk already, as an admission.
_NEED_NO_SYNC = (
    entries.Setup,
    entries.Retooled,
    entries.Prompt,
    entries.Note,
    entries.Said,
    entries.Streamed,
    entries.Reply,
    entries.Consulted,
    entries.Hooked,
    entries.Rerouted,
    entries.Compacted,
    entries.Subcall,
    entries.Announced,
    entries.Asked,
    entries.Result,
    entries.Planned,
)


def must_be_durable(written: Iterable[entries.Entry]) -> bool:
    """Return whether a write of these entries must wait until the disk has them."""
    return not all(isinstance(entry, _NEED_NO_SYNC) for entry in written)
