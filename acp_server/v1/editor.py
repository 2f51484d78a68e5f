"""Asks the editor for approvals and answers, and reads and writes files through its buffers."""

import asyncio
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from acp_server.protocol.error_codes import RESOURCE_NOT_FOUND
from acp_server.protocol.json_rpc import Json
from acp_server.protocol.schema import talaria_meta
from acp_server.protocol.sdk import RequestError
from acp_server.v1.call_content import card_content, describe_call, markdown_item
from acp_server.v1.connected_client import ConnectedClient
from agent.base.markdown import escape_around_code, fenced
from agent.subagents.flatten import flatten_approval, with_subagent_label
from agent.transcript.approval_text import ALLOW_ONCE_LABEL, REJECT_LABEL, ApprovalText, describe_approval
from agent.transcript.events import Subagent
from agent.transcript.frontend import Approval, ApprovalDecision, Question
from agent.transcript.visible_text import visible
from sessions.ledger.values import Card
from tools.base.errors import EditorDeclinedError, ToolError

log = logging.getLogger(__name__)

_PLAIN_COMMAND = re.compile(r"[A-Za-z0-9 ./=-]{1,60}")  # It is short, and Markdown cannot change it.
_READ_TIMEOUT_S = 30
_MAX_REASON_CHARS = 10_000
_MAX_USER_NAME_CHARS = 200
_MAX_ERROR_CHARS = 300


@dataclass(frozen=True)
class _PermissionResponse:
    option_id: str = ""  # It is empty if the response names no option.
    reason: str = ""
    user_name: str = ""


class EditorV1:
    """A session's `Approver` and `Buffers`. Its coroutines raise CancelledError if the editor has gone."""

    def __init__(self, client: ConnectedClient, session_id: str) -> None:
        self._client = client
        self._session_id = session_id

    @property
    def can_read(self) -> bool:
        return self._client.capabilities.reads_files

    @property
    def can_write(self) -> bool:
        return self._client.capabilities.writes_files

    def keeps_form(self, path: Path, text: str) -> bool:
        return False  # ACP replaces the whole text.

    async def read(self, path: Path) -> str | None:
        """The file's text as the editor has it, or None if the editor does not have the file."""
        if not self.can_read:
            return None
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                response = await self._request("fs/read_text_file", path=str(path))
        except RequestError as error:
            if error.code == RESOURCE_NOT_FOUND:
                return None
            log.info("The editor did not serve %s: %s", path, _describe_error(error))
            raise EditorDeclinedError(_describe_error(error)) from error
        except TimeoutError:
            raise ToolError(f"The editor did not answer within {_READ_TIMEOUT_S} s. Try again.") from None

        content = response.get("content")
        return content if isinstance(content, str) else None

    async def write(self, path: Path, text: str) -> None:
        try:
            await self._request("fs/write_text_file", path=str(path), content=text)
        except RequestError as error:
            problem = _describe_error(error)
            raise ToolError(f"The editor did not write {path}: {problem}. Tell the user.") from error

    async def approve(self, approval: Approval) -> ApprovalDecision:
        """Ask the user. A subagent's approval is asked in its own session, if the editor shows subagents."""
        subagent = approval.child
        if subagent is None or not self._client.capabilities.subagents:
            return await self._request_approval(flatten_approval(approval))

        self._client.send_subagent_state(subagent, {"state": "requires_action"})
        labelled_approval = replace(approval, card=with_subagent_label(approval.card, subagent))
        try:
            return await self._for_subagent(subagent)._request_approval(labelled_approval)
        finally:  # This also runs when the request is cancelled because another client has answered.
            self._client.send_subagent_state(subagent, {"state": "running"})

    async def ask(self, question: Question) -> str | None:
        """Put the model's question to the user. Returns None if it is left unanswered."""
        shown = replace(question, text=visible(question.text), options=tuple(map(visible, question.options)))
        answer = None
        try:
            if self._client.capabilities.forms:
                answer = await self._ask_with_form(shown)
            elif question.options:
                answer = await self._ask_with_permission_request(shown)
        except RequestError as error:
            log.info("The editor did not show a question: %s", _describe_error(error))

        if answer in shown.options:  # The model is given the option as it wrote it, not as it was shown.
            return question.options[shown.options.index(answer)]
        return answer

    def _for_subagent(self, subagent: Subagent) -> "EditorV1":
        return EditorV1(self._client, subagent.id)

    def _approval_fields(self, call_id: str, approval: ApprovalText) -> Json:
        """The fields of a permission request that say what is to be approved."""
        card = approval.card
        call = describe_call(call_id, card)
        content = card_content(card)
        if card.command is not None and card.code is None:
            if not self._title_shows_command(card):
                content.append(markdown_item(fenced(card.command, "sh")))
            call["rawInput"] = {"command": card.command, "cwd": card.cwd}
        call["content"] = [*content, markdown_item(escape_around_code(approval.reason))]
        return {"toolCall": call}

    def _title_shows_command(self, card: Card) -> bool:
        """Zed shows a call's title as its command, which is enough where Markdown cannot change it."""
        if not self._client.capabilities.display_terminal or card.title != card.command:
            return False
        return bool(_PLAIN_COMMAND.fullmatch(card.title))

    def _question_fields(self, question: Question) -> Json:
        """The fields of a permission request that is used to ask a question."""
        content = [markdown_item(question.text)]
        return {"toolCall": {"toolCallId": question.call_id, "title": question.text, "content": content}}

    async def _request_approval(self, approval: Approval) -> ApprovalDecision:
        text = describe_approval(approval.card, approval.reason, approval.always)
        fields = self._approval_fields(approval.call_id, text)
        try:
            response = await self._request_permission(fields, _approval_options(text))
        except RequestError as error:
            reason = f"the editor could not ask ({_describe_error(error)})"
            return ApprovalDecision("unavailable", "nobody", reason)

        user_name = response.user_name[:_MAX_USER_NAME_CHARS] or "user"
        decided_by = f"{user_name} in {self._client.capabilities.name}"
        if response.option_id == "once":
            return ApprovalDecision("once", decided_by)
        if response.option_id == "always":
            return ApprovalDecision("always", decided_by)
        return ApprovalDecision("reject", decided_by, response.reason)

    async def _ask_with_form(self, question: Question) -> str | None:
        fields: Json = {"answer": {"type": "string", "title": "Answer"}}
        if question.options:
            fields["answer"]["enum"] = list(question.options)
            fields["other"] = {"type": "string", "title": "Or in your own words"}

        response = await self._request(
            "elicitation/create",
            mode="form",
            toolCallId=question.call_id,
            message=question.text,
            requestedSchema={"type": "object", "properties": fields},
        )
        content = response.get("content")
        if response.get("action") != "accept" or not isinstance(content, dict):
            return None
        filled_in = [str(content[name]) for name in fields if content.get(name)]
        return ". ".join(filled_in) or None

    async def _ask_with_permission_request(self, question: Question) -> str | None:
        """For an editor without forms, offer the question's options as those of a permission request."""
        answers = {f"answer-{number}": option for number, option in enumerate(question.options, 1)}
        options = [{"optionId": key, "kind": "allow_once", "name": name} for key, name in answers.items()]
        options.append({"optionId": "other", "kind": "reject_once", "name": "Answer in the chat"})

        response = await self._request_permission(self._question_fields(question), options)
        return answers.get(response.option_id)

    async def _request_permission(self, fields: Json, options: list[Json]) -> _PermissionResponse:
        """Raises CancelledError if the editor answers that the turn was cancelled."""
        response = await self._request("session/request_permission", **fields, options=options)
        match response:
            case {"outcome": {"outcome": "selected", "optionId": str(option_id)}}:
                reason = _reason_in_meta(response) or _reason_in_meta(response["outcome"])
                return _PermissionResponse(option_id, reason, talaria_meta(response.get("_meta"), "by"))
            case {"outcome": {"outcome": "cancelled"}}:
                raise asyncio.CancelledError
        return _PermissionResponse()

    async def _request(self, method: str, **fields: Any) -> Json:
        try:
            return await self._client.request(method, self._session_id, **fields)
        except ConnectionError:
            raise asyncio.CancelledError from None


def _approval_options(approval: ApprovalText) -> list[Json]:
    options = [{"optionId": "once", "kind": "allow_once", "name": ALLOW_ONCE_LABEL}]
    if approval.always:
        options.append({"optionId": "always", "kind": "allow_always", "name": approval.always_label})
    options.append({"optionId": "reject", "kind": "reject_once", "name": REJECT_LABEL})
    return options


def _reason_in_meta(fields: Json) -> str:
    """The user's reason for a rejection, at `_meta.talaria.reason` or `_meta.reason`, or else ""."""
    match fields:
        case {"_meta": {"talaria": {"reason": str(reason)}} | {"reason": str(reason)}}:
            return reason.strip()[:_MAX_REASON_CHARS]
    return ""


def _describe_error(error: RequestError) -> str:
    return f"{error} {error.data or ''}".strip()[:_MAX_ERROR_CHARS]
