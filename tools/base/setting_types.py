"""Pydantic validators that several tables of the settings share."""

import os

from pydantic import AfterValidator, BeforeValidator


def _require_absolute_path(path: str) -> str:
    expanded = os.path.expanduser(path)
    if not os.path.isabs(expanded):
        raise ValueError("give the whole path, or one that begins with ~")
    return expanded


ANY_CASE = BeforeValidator(lambda value: str(value).strip().lower())
ABSOLUTE_PATH = AfterValidator(_require_absolute_path)
