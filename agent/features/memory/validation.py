"""Checks a memory's text, so that what the user approves is exactly what a model will read."""

from agent.base.invisible_characters import first_invisible_character
from sessions.stores.memories import MemoryEditError
from tools.secrets.detector import SecretDetector


def validate_memory_text(text: str, max_chars: int, detector: SecretDetector) -> str:
    """Return `text` on one line. Raises MemoryEditError if it may not be stored as a memory."""
    text = " ".join(text.removeprefix("\ufeff").split())
    if not text:
        raise MemoryEditError("The text is empty. Say what to remember.")
    if len(text) > max_chars:
        raise MemoryEditError(
            f"That is {len(text):,} characters long, and a memory holds {max_chars:,}. "
            "Shorten it, or raise the setting memory.most_chars."
        )
    if invisible := first_invisible_character(text):
        raise MemoryEditError(f"The text holds an invisible character, {invisible}. Remove it.")
    if detector.find(text):
        raise MemoryEditError(
            "The text seems to hold a key or a password, which would go into every later prompt. "
            "Say where the secret is kept instead."
        )
    return text
