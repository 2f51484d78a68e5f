"""Masks the values of .env files in a trajectory, which may be older than the files are."""

import re
from typing import Literal

from tools.secrets.detector import MASK_PATTERN, REDACTED, SecretDetector
from tools.secrets.heuristics import is_stock_value

# How much of a text comes from a .env file. With "some", only lines such as UPPER_CASE=value are masked.
# A line that begins with such a file's name, as in the results of a search, is always masked.
DotenvShare = Literal["all", "some", "none"]

# A file name such as .env, .envrc, .env.local or prod.env. It does not match code such as process.env,
# nor a template such as .env.example.
_DOTENV_NAME = (
    r"(?i)(?:(?<![\w.])\.env(?:rc|(?:\.[\w-]++)++)?|(?<=\w)(?<!process)(?<!meta)(?<!self)\.env)"
    r"(?![\w/(\[-]|\.\w)(?<!example)(?<!sample)(?<!template)(?<!dist)(?<!defaults)"
)
# A line NAME=value, which may be exported or commented out. It may follow a line number from read_file,
# a file and line from a search, or the mark of a diff.
_ASSIGNMENT_LINE = (
    r"(?m)^\ufeff?(?: *\d+\t|(?P<file>[^\s:=]{1,300}):(?:\d+:)?|\d+:|[+-])?\ufeff?[ \t]*+"
    r"""(?:# ?)?(?:export +)?(?P<name>[A-Za-z_][\w.-]*+)(?P<sign> *+= *+)"""
    r"""(?P<value>"(?:[^"\\]|\\.){0,8000}+"|'[^']{0,8000}+'|[^\s=].*+)"""
)
# Group 2 is a value inside its quotes, and group 3 an unquoted value before any comment.
_BARE_VALUE = r"""(?s)(["'])(.*)\1$|(.*?)(?:\s#.*)?$"""


def mentions_dotenv(text: str) -> bool:
    """Whether the text holds the name of a .env file."""
    return re.search(_DOTENV_NAME, text) is not None


def mask_dotenv(text: str, detector: SecretDetector, share: DotenvShare) -> str:
    """Mask the values that come from a .env file, whatever their names, and tell `detector` of them."""
    if share == "none" and not mentions_dotenv(text):
        return text

    def is_from_dotenv(line: re.Match[str]) -> bool:
        if line["file"]:
            return mentions_dotenv(line["file"])
        if share == "some":
            return line["name"].isupper() and line["sign"] == "="
        return share == "all"

    def mask_line(line: re.Match[str]) -> str:
        value = re.sub(_BARE_VALUE, r"\2\3", line["value"], count=1).strip()
        if not is_from_dotenv(line) or is_stock_value(value):
            return line[0]
        if not re.search(MASK_PATTERN, value):
            detector.add_file(f"{line['name']}={line['value']}")
        return text[line.start() : line.start("value")] + REDACTED

    return re.sub(_ASSIGNMENT_LINE, mask_line, text)
