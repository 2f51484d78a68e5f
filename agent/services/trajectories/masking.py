"""Masks a whole ATIF document, so that a secret which is told as such in one place is gone from all."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from agent.services.trajectories.atif import Json
from agent.services.trajectories.dotenv import Share, mask_dotenv, names_dotenv
from agent.transcript.compacted_messages import ATTACHED_PREFIX, LINKED_PREFIX
from tools.secrets.detector import MASK_PATTERN, REDACTED, SecretDetector
from tools.secrets.heuristics import is_secret_name

_OWN_WORDS = ("schema_version", "timestamp", "kind", "status", "stop_reason")
_SHOWS_ONE_FILE = re.compile(r"(?:cat|head|tail|nl|sort|type)(?: -\w+| \d+)* (\S+)")
_ATTACHMENT = re.compile(
    rf"(?m)^{re.escape(ATTACHED_PREFIX)}(?P<embedded>.*)\n(?P<fence>`{{3,}}+)(?s:.*?)(?:\n(?P=fence)$|\Z)"
    rf"|^{LINKED_PREFIX}(?P<linked>.*)(?:\n\d+\t.*)+"
)


def mask_document(document: Json, shared: SecretDetector) -> Json:
    detector = shared.fork()
    for call, result in _calls(document):
        _mask_dotenv_call(call, result, detector)

    def learn(text: str, key: str) -> str:
        detector.find(text, remember=True)
        if key and len(text) < 500:
            detector.find(f'{key}: "{text}"', remember=True)
        return _mask_attached_dotenv(mask_dotenv(text, detector, "none"), detector)

    def mask(text: str, key: str) -> str:
        if _is_secret_field(key, text, detector):
            return REDACTED
        return re.sub(MASK_PATTERN, REDACTED, detector.redact(text))  # a mask's id means nothing elsewhere

    masked: Json = _mapped(_mapped(document, learn), mask)
    return masked


def _is_secret_field(key: str, text: str, detector: SecretDetector) -> bool:
    field = f"{key}: {json.dumps(text[:100])}"
    return is_secret_name(key) and (len(key) + 3, len(field) - 1) in detector.find(field)


def _calls(document: Json) -> Iterator[tuple[Json, Json]]:
    for step in document["steps"]:
        if "tool_calls" in step:
            for call, result in zip(step["tool_calls"], step["observation"]["results"], strict=True):
                yield call, result
                yield from ((each, each["result"]) for each in result["extra"].get("subcalls", ()))
    for child in document.get("subagent_trajectories", ()):
        yield from _calls(child)


def _mask_dotenv_call(call: Json, result: Json, detector: SecretDetector) -> None:
    arguments = call["arguments"]
    share: Share
    shown = _SHOWS_ONE_FILE.fullmatch(str(arguments.get("command", "")))
    if names_dotenv(shown[1] if shown else str(arguments.get("path", ""))):
        share = "all"
    elif names_dotenv(f"{arguments.get('command', '')} {arguments.get('code', '')}"):
        share = "some"
    else:
        return
    call["arguments"] = _mapped(arguments, lambda text, _: mask_dotenv(text, detector, share), is_free=True)
    if "content" in result:
        result["content"] = mask_dotenv(result["content"], detector, share)


def _mask_attached_dotenv(text: str, detector: SecretDetector) -> str:
    def masked(attachment: re.Match[str]) -> str:
        is_dotenv = names_dotenv(attachment["embedded"] or attachment["linked"] or "")
        return mask_dotenv(attachment[0], detector, "all") if is_dotenv else attachment[0]

    return re.sub(_ATTACHMENT, masked, text)


def _mapped(value: Any, change: Callable[[str, str], str], key: str = "", *, is_free: bool = False) -> Any:
    """`change` is given each text, and its key. The format's own words are spared unless all `is_free`."""
    if isinstance(value, dict):
        return {
            (change(name, "") if is_free else name): _mapped(
                inner, change, name, is_free=is_free or name == "arguments"
            )
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_mapped(each, change, key, is_free=is_free) for each in value]
    return change(value, key) if isinstance(value, str) and (is_free or key not in _OWN_WORDS) else value
