"""The fields and content items with which ACP shows a tool call, in updates and in permission requests."""

from acp_server.protocol.json_rpc import Json
from acp_server.v1.content import text_block
from agent.base.markdown import fenced
from agent.transcript.visible_text import spell_out
from sessions.ledger.values import Card


def describe_call(call_id: str, card: Card) -> Json:
    locations = [location.model_dump(exclude_none=True) for location in card.locations]
    return {"toolCallId": call_id, "title": spell_out(card.title), "kind": card.kind, "locations": locations}


def card_content(card: Card) -> list[Json]:
    """The content items that show a card's diffs and its code."""
    diffs = [
        {"type": "diff", "path": diff.path, "oldText": diff.old, "newText": diff.new or ""}
        for diff in card.diffs
    ]
    return [*diffs, *code_content(card.code)]


def code_content(text: str | None) -> list[Json]:
    """One content item that shows `text` in a code block, or none if there is no text."""
    return [markdown_item(fenced(text))] if text else []


def markdown_item(markdown: str) -> Json:
    return {"type": "content", "content": text_block(markdown)}
