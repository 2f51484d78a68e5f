"""Asks a client of ACP v2 for approvals and answers. Version 2 has no access to the editor's buffers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from acp_server.protocol.json_rpc import Json
from acp_server.v1.call_content import describe_call
from acp_server.v1.connected_client import ConnectedClient
from acp_server.v1.editor import EditorV1
from acp_server.v2.patches import patch_and_code_content
from agent.base.markdown import escape_around_code
from agent.transcript.approval_text import ApprovalText
from agent.transcript.events import Subagent
from agent.transcript.frontend import Question

# It is entered for as long as the user is being asked. Its argument is the subagent that asks, if one does.
WaitingForUser = Callable[[Subagent | None], AbstractContextManager[None]]


class EditorV2(EditorV1):
    def __init__(
        self,
        client: ConnectedClient,
        session_id: str,
        waiting_for_user: WaitingForUser,
        subagent: Subagent | None = None,
    ) -> None:
        super().__init__(client, session_id)
        self._waiting_for_user = waiting_for_user
        self._subagent = subagent

    def _for_subagent(self, subagent: Subagent) -> EditorV1:
        return EditorV2(self._client, subagent.id, self._waiting_for_user, subagent)

    def _approval_fields(self, call_id: str, approval: ApprovalText) -> Json:
        return {
            "title": approval.card.title,
            "description": escape_around_code(approval.reason),
            "subject": _approval_subject(call_id, approval),
        }

    def _question_fields(self, question: Question) -> Json:
        subject = {"type": "tool_call", "toolCall": {"toolCallId": question.call_id}}
        return {"title": question.text, "subject": subject}

    async def _request(self, method: str, **fields: Any) -> Json:
        with self._waiting_for_user(self._subagent):
            return await super()._request(method, **fields)


def _approval_subject(call_id: str, approval: ApprovalText) -> Json:
    """What a permission request is for: a shell command, or any other tool call."""
    card = approval.card
    if card.command is not None and card.cwd and card.code is None:
        return {"type": "command", "command": card.command, "cwd": card.cwd, "toolCallId": call_id}

    call = describe_call(call_id, card)
    if content := patch_and_code_content(card):
        call["content"] = content
    return {"type": "tool_call", "toolCall": call}
