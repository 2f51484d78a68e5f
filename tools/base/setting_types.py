"""How values are read, in whichever table of the settings they stand."""

import os

from pydantic import AfterValidator, BeforeValidator


def _whole_path(path: str) -> str:
    if not os.path.isabs(path := os.path.expanduser(path)):
        raise ValueError("give the whole path, or one that begins with ~")
    return path


ANY_CASE = BeforeValidator(lambda value: str(value).strip().lower())
ABSOLUTE_PATH = AfterValidator(_whole_path)
