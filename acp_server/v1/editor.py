"""The editor as the session's approver and as its buffers."""

import asyncio
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from acp.exceptions import RequestError

from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import own_meta
from acp_server.v1.peer import Client
from acp_server.v1.render import describe_call, details_of, text_content
from agent.base.markdown import fenced, with_code
from agent.subagents.display import flat_approval, labelled
from agent.transcript.events import Subagent
from agent.transcript.frontend import Approval, ApprovalDecision, Question
from agent.transcript.visible_text import visible, visible_approval
from tools.base.errors import EditorDeclinedError, ToolError

log = logging.getLogger(__name__)

_PLAIN = re.compile(r"[A-Za-z0-9 ./=-]{1,60}")
_NOT_FOUND = -32002
_READ_TIMEOUT_S = 30
_LONGEST_REASON, _LONGEST_NAME = 10_000, 200


class Editor:
    def __init__(self, client: Client, session_id: str) -> None:
        self._client = client
        self._session_id = session_id

    @property
    def can_read(self) -> bool:
        return self._client.abilities.reads_files

    @property
    def can_write(self) -> bool:
        return self._client.abilities.writes_files

    def keeps_form(self, path: Path, text: str) -> bool:
        return False  # ACP replaces the whole text

    async def read(self, path: Path) -> str | None:
        if not self.can_read:
            return None
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                content = (await self._request("fs/read_text_file", path=str(path))).get("content")
        except RequestError as error:
            if error.code == _NOT_FOUND:
                return None
            log.info("The editor did not serve %s: %s", path, _describe(error))
            raise EditorDeclinedError(_describe(error)) from error
        except TimeoutError:
            raise ToolError(f"The editor did not answer within {_READ_TIMEOUT_S} s. Try again.") from None
        return content if isinstance(content, str) else None

    async def write(self, path: Path, text: str) -> None:
        try:
            await self._request("fs/write_text_file", path=str(path), content=text)
        except RequestError as error:
            raise ToolError(f"The editor did not write {path}: {_describe(error)}. Tell the user.") from error

    async def approve(self, approval: Approval) -> ApprovalDecision:
        if (child := approval.child) is None or not self._client.abilities.subagents:
            return await self._approve(flat_approval(approval))
        self._client.child_is(child, {"state": "requires_action"})
        labelled_approval = replace(approval, card=labelled(approval.card, child))
        try:
            return await self._of_child(child)._approve(labelled_approval)
        finally:  # also when another client has answered
            self._client.child_is(child, {"state": "running"})

    def _of_child(self, child: Subagent) -> "Editor":
        return Editor(self._client, child.id)

    def _about_approval(self, approval: Approval) -> Json:
        """The fields of a permission request that say what it is for."""
        card = approval.card
        call = describe_call(approval.call_id, card)
        shown = details_of(card)
        if card.command is not None and card.code is None:
            # Zed shows the title as the command, which is enough where Markdown cannot change it.
            is_shown = self._client.abilities.display_terminal and _PLAIN.fullmatch(card.command)
            if not (is_shown and card.title == card.command):
                shown.append(text_content(fenced(card.command, "sh")))
            call["rawInput"] = {"command": card.command, "cwd": card.cwd}
        call["content"] = [*shown, text_content(with_code(approval.reason))]
        return {"toolCall": call}

    def _about_question(self, question: Question) -> Json:
        content = [text_content(question.text)]
        return {"toolCall": {"toolCallId": question.call_id, "title": question.text, "content": content}}

    async def _approve(self, approval: Approval) -> ApprovalDecision:
        approval = visible_approval(approval)
        options = [
            {"optionId": "once", "kind": "allow_once", "name": "Allow once"},
            {
                "optionId": "always",
                "kind": "allow_always",
                "name": f"Allow {approval.always.replace('`', '')}",
            },
            {"optionId": "reject", "kind": "reject_once", "name": "Reject"},
        ]
        if not approval.always:
            del options[1]
        try:
            choice, reason, who = await self._choose(self._about_approval(approval), options)
        except RequestError as error:
            return ApprovalDecision("unavailable", "nobody", f"the editor could not ask ({_describe(error)})")
        by = f"{who[:_LONGEST_NAME] or 'user'} in {self._client.abilities.name}"
        if choice == "once":
            return ApprovalDecision("once", by)
        return (
            ApprovalDecision("always", by) if choice == "always" else ApprovalDecision("reject", by, reason)
        )

    async def ask(self, question: Question) -> str | None:
        shown = replace(question, text=visible(question.text), options=tuple(map(visible, question.options)))
        answer = None
        try:
            if self._client.abilities.forms:
                answer = await self._ask_by_form(shown)
            elif question.options:
                answer = await self._ask_by_options(shown)
        except RequestError as error:
            log.info("The editor did not show a question: %s", _describe(error))
        return question.options[shown.options.index(answer)] if answer in shown.options else answer

    async def _ask_by_form(self, question: Question) -> str | None:
        fields: Json = {"answer": {"type": "string", "title": "Answer"}}
        if question.options:
            fields["answer"]["enum"] = list(question.options)
            fields["other"] = {"type": "string", "title": "Or in your own words"}
        reply = await self._request(
            "elicitation/create",
            mode="form",
            toolCallId=question.call_id,
            message=question.text,
            requestedSchema={"type": "object", "properties": fields},
        )
        content = reply.get("content")
        if reply.get("action") != "accept" or not isinstance(content, dict):
            return None
        return ". ".join(str(content[name]) for name in fields if content.get(name)) or None

    async def _ask_by_options(self, question: Question) -> str | None:
        answers = {f"answer-{number}": option for number, option in enumerate(question.options, 1)}
        options = [{"optionId": key, "kind": "allow_once", "name": name} for key, name in answers.items()]
        options.append({"optionId": "other", "kind": "reject_once", "name": "Answer in the chat"})
        return answers.get((await self._choose(self._about_question(question), options))[0])

    async def _choose(self, about: Json, options: list[Json]) -> tuple[str, str, str]:
        """The option chosen, or '' if the answer names none; any reason; and who chose."""
        reply = await self._request("session/request_permission", **about, options=options)
        match reply:
            case {"outcome": {"outcome": "selected", "optionId": str(choice)}}:
                return (
                    choice,
                    _reason_in(reply) or _reason_in(reply["outcome"]),
                    own_meta(reply.get("_meta"), "by"),
                )
            case {"outcome": {"outcome": "cancelled"}}:
                raise asyncio.CancelledError
        return "", "", ""

    async def _request(self, method: str, **fields: Any) -> Json:
        try:
            return await self._client.request(method, self._session_id, **fields)
        except ConnectionError:
            raise asyncio.CancelledError from None


def _reason_in(holder: Json) -> str:
    match holder:
        case {"_meta": {"talaria": {"reason": str(reason)}} | {"reason": str(reason)}}:
            return reason.strip()[:_LONGEST_REASON]
    return ""


def _describe(error: RequestError) -> str:
    return f"{error} {error.data or ''}".strip()[:300]
