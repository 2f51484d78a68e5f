"""What a plugin's context engine is given to summarise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Excerpt:
    """The older part of a conversation, which a context engine is to put into fewer words."""

    items: tuple[str, ...]  # Each is the text of a message, a call or a result.
    earlier_summary: str  # It covers what came before `items`, and may be empty.
    focus: str  # What the user typed after /compact, if anything.
    most_bytes: int  # The size that the summary should stay under.
