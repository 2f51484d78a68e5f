"""Masks a whole ATIF document, so that a secret which is told as such in one place is gone from all."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from agent.context.reduction import ATTACHED, LINKED
from agent.masking import Masker, assigned_secrets, mask_dotenv, names_dotenv
from agent.trajectories.atif import Json

_PLACES = ("path", "command", "code")  # the arguments that may name a file
_ATTACHMENT = re.compile(
    rf"^(?P<heading>(?:{re.escape(ATTACHED)}|{LINKED}).*)\n+(?P<fence>`{{3,}}+)?"
    r"(?s:.*?)(?:\n(?P=fence)$|\Z)",
    re.MULTILINE,
)


def scrubbed(document: Json, masker: Masker) -> Json:
    secrets: set[str] = set()
    for call, result in _calls(document):
        if any(names_dotenv(str(call["arguments"].get(name, ""))) for name in _PLACES):
            _mask_dotenv_call(call, result, secrets)

    def learn(text: str, key: str) -> str:
        secrets.update(assigned_secrets(text))
        if key and len(text) < 500:
            secrets.update(assigned_secrets(f'{key}: "{text}"'))
        return _mask_attached_dotenv(mask_dotenv(text, secrets, is_dotenv=False), secrets)

    document = _mapped(document, learn)
    knowing = masker.knowing(secrets)
    masked: Json = _mapped(document, lambda text, _: knowing(text))
    return masked


def _calls(document: Json) -> Iterator[tuple[Json, Json]]:
    for step in document["steps"]:
        if "tool_calls" in step:
            for call, result in zip(step["tool_calls"], step["observation"]["results"], strict=True):
                yield call, result
                yield from ((each, each["result"]) for each in result["extra"].get("subcalls", ()))
    for child in document.get("subagent_trajectories", ()):
        yield from _calls(child)


def _mask_dotenv_call(call: Json, result: Json, secrets: set[str]) -> None:
    def masked(text: str, _: str) -> str:
        return mask_dotenv(text, secrets, is_dotenv=True)

    if "path" in call["arguments"]:  # what it writes there
        call["arguments"] = _mapped(call["arguments"], masked)
    if "content" in result:
        result["content"] = masked(result["content"], "")


def _mask_attached_dotenv(text: str, secrets: set[str]) -> str:
    def masked(attachment: re.Match[str]) -> str:
        return mask_dotenv(attachment[0], secrets, is_dotenv=names_dotenv(attachment["heading"]))

    return re.sub(_ATTACHMENT, masked, text)


def _mapped(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """`change` is given each text, and the key that it stands under."""
    if isinstance(value, dict):
        return {change(name, ""): _mapped(inner, change, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change, key) for each in value]
    return change(value, key) if isinstance(value, str) else value
