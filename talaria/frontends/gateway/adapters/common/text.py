"""Measures and cleans text in the way that chat platforms need."""

import re

# An http(s) URL, without trailing punctuation or any character that could end the markup around it.
URL_PATTERN = r"https?://[A-Za-z0-9](?:[A-Za-z0-9_./?=&%#:~+@-]*[A-Za-z0-9_/=])?"


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate with U+FFFD. A model can write one, and no platform accepts it."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def utf16_length(text: str) -> int:
    """Count the UTF-16 code units in `text`, which is how platforms measure a message."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
