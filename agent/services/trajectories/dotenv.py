"""Masks the values of .env files in a trajectory, which may be older than the files are."""

import re
from typing import Literal

from tools.secrets.detector import MASK_PATTERN, REDACTED, SecretDetector
from tools.secrets.heuristics import is_stock_value

# How much of a text is from a .env file, beside the lines that begin with its name, as in a search.
Share = Literal["all", "some", "none"]

_DOTENV_NAME = (
    r"(?i)(?:(?<![\w.])\.env(?:rc|(?:\.[\w-]++)++)?|(?<=\w)(?<!process)(?<!meta)(?<!self)\.env)"
    r"(?![\w/(\[-]|\.\w)(?<!example)(?<!sample)(?<!template)(?<!dist)(?<!defaults)"
)
# After a line's number from read_file, its place from a search, or its mark in a diff.
_DOTENV_LINE = (
    r"(?m)^\ufeff?(?: *\d+\t|(?P<file>[^\s:=]{1,300}):(?:\d+:)?|\d+:|[+-])?\ufeff?[ \t]*+"
    r"""(?:# ?)?(?:export +)?(?P<name>[A-Za-z_][\w.-]*+)(?P<sign> *+= *+)"""
    r"""(?P<value>"(?:[^"\\]|\\.){0,8000}+"|'[^']{0,8000}+'|[^\s=].*+)"""
)


def names_dotenv(text: str) -> bool:
    return re.search(_DOTENV_NAME, text) is not None


def mask_dotenv(text: str, detector: SecretDetector, share: Share) -> str:
    """`text` without the values of a .env file, whatever their names. `detector` is told of them."""

    def is_of_dotenv(line: re.Match[str]) -> bool:
        if line["file"]:
            return names_dotenv(line["file"])
        return share == "all" or (share == "some" and line["name"].isupper() and line["sign"] == "=")

    def masked(line: re.Match[str]) -> str:
        value = re.sub(r"""(?s)(["'])(.*)\1$|(.*?)(?:\s#.*)?$""", r"\2\3", line["value"], count=1).strip()
        if not is_of_dotenv(line) or is_stock_value(value):
            return line[0]
        if not re.search(MASK_PATTERN, value):
            detector.add_file(f"{line['name']}={line['value']}")
        return text[line.start() : line.start("value")] + REDACTED

    return re.sub(_DOTENV_LINE, masked, text) if share != "none" or names_dotenv(text) else text
