"""What a plugin's context engine is given to summarise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Excerpt:
    """The older part of a conversation, which a context engine is to put into fewer words."""

    items: tuple[str, ...]  # each a message, a call or a result
    earlier_summary: str
    focus: str  # what follows /compact
    most_bytes: int
