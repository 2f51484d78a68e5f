"""A permission request as it is shown in a chat, and the answers that can be given there."""

import asyncio
import json
from collections.abc import Callable, Iterator
from typing import Any

from agent.runtime.plugin_interfaces.chat_adapter import Span
from agent.services.chats.markup import markdown_to_spans, message_from_spans, truncate_spans
from agent.transcript.visible_text import visible
from sessions.stores.chats import OutgoingMessage
from talaria.frontends.gateway.codes import short_code
from talaria.terminal.choices import labels_for, option_index
from tools.base.diffs import unified_diff

Json = dict[str, Any]

MAX_SHOWN_CHARS = 8_000

_COMMAND_FOR_OPTION = {"once": "approve", "always": "always", "reject": "deny"}


class PendingRequest:
    """An ACP permission request that awaits its answer: an approval, or a question with options.

    Every conversation that is attached to the session shares the one object.
    """

    def __init__(self, request: Json) -> None:
        self.session: str = request["sessionId"]
        self.options: dict[str, str] = {option["optionId"]: option["name"] for option in request["options"]}
        self.answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.answered_in_chat: int | None = None
        self._tool_call: Json = request["toolCall"]
        # The code is derived from the request, so that it is the same after the gateway has restarted.
        self.code = short_code(json.dumps([self.session, self._tool_call], sort_keys=True))

    @property
    def is_question(self) -> bool:
        return "once" not in self.options

    def choose(self, option: str, chat_id: int, by: str, reason: str = "") -> None:
        """Answer the request with an option's id. `by` names the user who chose it."""
        self.answered_in_chat = chat_id
        meta = {"talaria": {"by": by, "reason": reason}}
        self.answer.set_result({"outcome": {"outcome": "selected", "optionId": option}, "_meta": meta})

    def option_for(self, text: str) -> str | None:
        """Return the id of the question's option that `text` names, by its label or by its words."""
        options = self._listed_options()
        index = option_index(text, list(options.values()))
        return None if index is None else list(options)[index]

    def to_message(self, redact: Callable[[str], str]) -> OutgoingMessage:
        """Render the request as a chat message. This blocks, since a diff can take a while."""
        if self.is_question:
            return message_from_spans(self._question_spans(redact))
        return message_from_spans(self._approval_spans(redact))

    def _listed_options(self) -> dict[str, str]:
        """Return the options without "other", which stands for an answer in the user's own words."""
        return {key: name for key, name in self.options.items() if key != "other"}

    def _question_spans(self, redact: Callable[[str], str]) -> list[Span]:
        names = list(self._listed_options().values())
        labels = labels_for(names)
        choices = [f"{label}. {name}" for label, name in zip(labels, names, strict=False)]
        text = "\n".join([self._tool_call["title"], "", *choices])
        question, _ = truncate_spans([Span(redact(text))], MAX_SHOWN_CHARS)

        label_kind = "a letter" if "a" in labels else "a number"
        return [*question, Span(f"\n\nAnswer with {label_kind}, or in your own words.")]

    def _approval_spans(self, redact: Callable[[str], str]) -> list[Span]:
        """Describe the call and how to answer, with a warning if part of the call is cut or masked."""
        details = [Span(visible(span.text), span.style) for span in self._detail_spans()]
        masked = [Span(redact(span.text), span.style) for span in details]
        shown, cut_chars = truncate_spans(masked, MAX_SHOWN_CHARS)

        omissions = []
        if cut_chars:
            omissions.append(f"The last {cut_chars:,} characters are cut.")
        if masked != details:
            omissions.append("What looks like a secret is masked.")
        if omissions:
            advice = " To see it whole before you approve, open this session in another client."
            shown += [Span("\n\n"), Span(" ".join(omissions), "bold"), Span(advice)]

        return [Span(f"Approval {self.code}:", "bold"), *shown, Span("\n"), *self._choice_spans(redact)]

    def _detail_spans(self) -> Iterator[Span]:
        """Yield the call's title, folder and command, the reason for asking, and any diff or preview."""
        arguments = self._tool_call.get("rawInput") or {}
        title = self._tool_call.get("title", "")
        command = arguments.get("command")

        yield Span(f" {title}" if title != command else " run a command")
        if arguments.get("cwd"):
            yield Span(" in ")
            yield Span(arguments["cwd"], "code")
        if command:
            # The command is shown verbatim, since Markdown would turn a carriage return into a new line.
            yield Span("\n\n")
            yield Span(command, "block")

        *previews, reason = self._tool_call["content"]
        contents = [reason] if command else [reason, *previews]
        for content in contents:
            yield Span("\n\n")
            if content["type"] == "diff":
                diff = unified_diff(content.get("oldText") or "", content["newText"])
                yield Span(f"{content['path']}\n{diff}".rstrip("\n"), "block")
            else:
                yield from markdown_to_spans(visible(content["content"]["text"]))

    def _choice_spans(self, redact: Callable[[str], str]) -> Iterator[Span]:
        """Yield a line for each option, with the chat command that chooses it."""
        for option, name in self.options.items():
            yield Span("\n")
            yield Span(f"!{_COMMAND_FOR_OPTION[option]} {self.code}", "code")
            yield Span(f" {visible(redact(name))}")
