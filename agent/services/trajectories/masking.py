"""Masks a whole ATIF document, so that a secret that is recognised in one place is removed from all."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from agent.services.trajectories.atif import Json
from agent.services.trajectories.dotenv import DotenvShare, mask_dotenv, mentions_dotenv
from agent.transcript.compacted_messages import ATTACHED_PREFIX, LINKED_PREFIX
from tools.secrets.detector import MASK_PATTERN, REDACTED, SecretDetector
from tools.secrets.heuristics import is_secret_name

# The values of these keys are the format's own words, and are never masked.
_FORMAT_KEYS = ("schema_version", "timestamp", "kind", "status", "stop_reason")
_MAX_FIELD_CHARS = 500
# A command that prints one file, such as "head -n 5 .env". The group is the file.
_PRINT_FILE_COMMAND = re.compile(r"(?:cat|head|tail|nl|sort|type)(?: -\w+| \d+)* (\S+)")
# A file in a prompt: either embedded in a code fence, or linked and followed by its numbered lines.
_ATTACHMENT = re.compile(
    rf"(?m)^{re.escape(ATTACHED_PREFIX)}(?P<embedded>.*)\n(?P<fence>`{{3,}}+)(?s:.*?)(?:\n(?P=fence)$|\Z)"
    rf"|^{LINKED_PREFIX}(?P<linked>.*)(?:\n\d+\t.*)+"
)


def mask_document(document: Json, shared_detector: SecretDetector) -> Json:
    """Return the document with its secrets masked. The original is partly masked too.

    A first pass learns the secrets, and a second removes each of them wherever it occurs.
    """
    detector = shared_detector.fork()
    for call, result in _calls_with_results(document):
        _mask_dotenv_in_call(call, result, detector)

    def learn_secrets(text: str, key: str) -> str:
        detector.find(text, remember=True)
        if key and len(text) < _MAX_FIELD_CHARS:  # A key such as "password" shows its value to be secret.
            detector.find(f'{key}: "{text}"', remember=True)
        return _mask_dotenv_attachments(mask_dotenv(text, detector, "none"), detector)

    def mask_secrets(text: str, key: str) -> str:
        if _is_secret_field(key, text, detector):
            return REDACTED
        # A mask's id means nothing outside its own session.
        return re.sub(MASK_PATTERN, REDACTED, detector.redact(text))

    after_first_pass = _map_strings(document, learn_secrets)
    masked: Json = _map_strings(after_first_pass, mask_secrets)
    return masked


def _is_secret_field(key: str, text: str, detector: SecretDetector) -> bool:
    """Whether the detector takes the whole value for a secret when it sees it as `key: "text"`."""
    if not is_secret_name(key):
        return False
    field = f"{key}: {json.dumps(text[:100])}"
    value_start = len(f'{key}: "')
    value_end = len(field) - len('"')
    return (value_start, value_end) in detector.find(field)


def _calls_with_results(document: Json) -> Iterator[tuple[Json, Json]]:
    """Yield every tool call with its result, including the calls that tools and subagents made."""
    for step in document["steps"]:
        if "tool_calls" not in step:
            continue
        for call, result in zip(step["tool_calls"], step["observation"]["results"], strict=True):
            yield call, result
            for subcall in result["extra"].get("subcalls", ()):
                yield subcall, subcall["result"]

    for child in document.get("subagent_trajectories", ()):
        yield from _calls_with_results(child)


def _mask_dotenv_in_call(call: Json, result: Json, detector: SecretDetector) -> None:
    """If the call names a .env file, mask that file's values in its arguments and result, in place."""
    share = _dotenv_share(call["arguments"])
    if share == "none":
        return

    call["arguments"] = _map_strings(
        call["arguments"], lambda text, _key: mask_dotenv(text, detector, share), is_free_form=True
    )
    if "content" in result:
        result["content"] = mask_dotenv(result["content"], detector, share)


def _dotenv_share(arguments: Json) -> DotenvShare:
    """How much of a call's text comes from a .env file: all if that is its file, some if it names one."""
    print_command = _PRINT_FILE_COMMAND.fullmatch(str(arguments.get("command", "")))
    file = print_command[1] if print_command else str(arguments.get("path", ""))
    if mentions_dotenv(file):
        return "all"
    if mentions_dotenv(f"{arguments.get('command', '')} {arguments.get('code', '')}"):
        return "some"
    return "none"


def _mask_dotenv_attachments(text: str, detector: SecretDetector) -> str:
    def mask_attachment(attachment: re.Match[str]) -> str:
        is_dotenv = mentions_dotenv(attachment["embedded"] or attachment["linked"] or "")
        return mask_dotenv(attachment[0], detector, "all") if is_dotenv else attachment[0]

    return re.sub(_ATTACHMENT, mask_attachment, text)


def _map_strings(
    value: Any, transform: Callable[[str, str], str], key: str = "", *, is_free_form: bool = False
) -> Any:
    """Copy a JSON value, replacing each string with `transform(string, its key)`.

    The format's own keys and words are left alone. A call's arguments are free-form: a model wrote all of
    them, so there even the keys are transformed.
    """
    if isinstance(value, dict):
        mapped = {}
        for name, child in value.items():
            new_name = transform(name, "") if is_free_form else name
            is_child_free_form = is_free_form or name == "arguments"
            mapped[new_name] = _map_strings(child, transform, name, is_free_form=is_child_free_form)
        return mapped
    if isinstance(value, list):
        return [_map_strings(item, transform, key, is_free_form=is_free_form) for item in value]
    if isinstance(value, str) and (is_free_form or key not in _FORMAT_KEYS):
        return transform(value, key)
    return value
