"""A permission request as a conversation is shown it, and the answers that can be given."""

import asyncio
import json
from collections.abc import Callable, Iterator
from typing import Any

from agent.runtime.plugin_interfaces.chat_adapter import Span
from agent.services.chats.markup import markdown_to_spans, message_from_spans, truncate_spans
from sessions.stores.chats import OutgoingMessage
from talaria.frontends.gateway.codes import short_code
from talaria.terminal.choices import labels_for, place_of
from talaria.terminal.output import visible
from tools.base.diffs import unified_diff

Json = dict[str, Any]

MOST_SHOWN_CHARS = 8_000


class Ask:
    """An approval, or a question with options. Every conversation of the session shares it."""

    def __init__(self, request: Json) -> None:
        self.session: str = request["sessionId"]
        self.options: dict[str, str] = {option["optionId"]: option["name"] for option in request["options"]}
        self.answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self.answered_in: int | None = None  # the chat
        self._call: Json = request["toolCall"]
        # Made from the request, so that it is the same after the gateway has restarted.
        self.code = short_code(json.dumps([self.session, self._call], sort_keys=True))

    @property
    def is_question(self) -> bool:
        return "once" not in self.options

    def choose(self, option: str, chat: int, by: str, reason: str = "") -> None:
        self.answered_in = chat
        meta = {"talaria": {"by": by, "reason": reason}}
        self.answer.set_result({"outcome": {"outcome": "selected", "optionId": option}, "_meta": meta})

    def option_for(self, text: str) -> str | None:
        """The answer to a question that `text` names by its label or its words."""
        answers = self._answers()
        place = place_of(text, [*answers.values()])
        return None if place is None else [*answers][place]

    def _answers(self) -> dict[str, str]:
        return {key: name for key, name in self.options.items() if key != "other"}

    def letter(self, hide: Callable[[str], str]) -> OutgoingMessage:
        """This blocks, since a diff can take a while."""
        if self.is_question:
            names = [*self._answers().values()]
            labels = labels_for(names)
            lines = [self._call["title"], "", *map("{}. {}".format, labels, names)]
            question, _ = truncate_spans([Span(hide("\n".join(lines)))], MOST_SHOWN_CHARS)
            how = "a letter" if "a" in labels else "a number"
            return message_from_spans([*question, Span(f"\n\nAnswer with {how}, or in your own words.")])
        whole = [Span(visible(span.text), span.style) for span in self._details()]
        masked = [Span(hide(span.text), span.style) for span in whole]
        shown, left_out = truncate_spans(masked, MOST_SHOWN_CHARS)
        gaps = [f"The last {left_out:,} characters are cut."] * bool(left_out)
        gaps += ["What looks like a secret is masked."] * (masked != whole)
        if gaps:
            advice = " To see it whole before you approve, open this session in another client."
            shown += [Span("\n\n"), Span(" ".join(gaps), "bold"), Span(advice)]
        return message_from_spans(
            [Span(f"Approval {self.code}:", "bold"), *shown, Span("\n"), *self._choices(hide)]
        )

    def _details(self) -> Iterator[Span]:
        given = self._call.get("rawInput") or {}
        title, command = self._call.get("title", ""), given.get("command")
        yield Span(f" {title}" if title != command else " run a command")
        if given.get("cwd"):
            yield from (Span(" in "), Span(given["cwd"], "code"))
        if command:  # as it stands, since Markdown would turn a carriage return into a new line
            yield from (Span("\n\n"), Span(command, "block"))
        *shown, reason = self._call["content"]
        for content in (reason,) if command else (reason, *shown):
            yield Span("\n\n")
            if content["type"] == "diff":
                diff = unified_diff(content.get("oldText") or "", content["newText"])
                yield Span(f"{content['path']}\n{diff}".rstrip("\n"), "block")
            else:
                yield from markdown_to_spans(visible(content["content"]["text"]))

    def _choices(self, hide: Callable[[str], str]) -> Iterator[Span]:
        words = {"once": "approve", "always": "always", "reject": "deny"}
        for option, name in self.options.items():
            yield from (
                Span("\n"),
                Span(f"!{words[option]} {self.code}", "code"),
                Span(f" {visible(hide(name))}"),
            )
