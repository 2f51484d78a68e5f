"""The texts in a tool call's arguments, which are JSON unless the model has made a mistake."""

import json
from collections.abc import Callable
from typing import Any


def map_arguments(arguments: str, change: Callable[[str], str]) -> str:
    """With `change` applied to each text. They keep their spelling if it changes none."""
    try:
        values = json.loads(arguments)
        changed = _mapped(values, change)
    except (ValueError, RecursionError):
        return change(arguments)
    return arguments if changed == values else json.dumps(changed, ensure_ascii=False)


def texts_in(arguments: str) -> list[str]:
    texts = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    map_arguments(arguments, collect)
    return texts


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(inner, change) for name, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
