"""The client as the session's approver. Version 2 has no buffers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from acp_server.protocol.json_rpc import Json
from acp_server.v1.editor import Editor
from acp_server.v1.peer import Client
from acp_server.v1.render import describe_call
from acp_server.v2.render import patch_and_code
from agent.base.markdown import with_code
from agent.transcript.events import Subagent
from agent.transcript.frontend import Approval, Question

Waiting = Callable[[Subagent | None], AbstractContextManager[None]]


class EditorV2(Editor):
    def __init__(
        self, client: Client, session_id: str, waiting: Waiting, child: Subagent | None = None
    ) -> None:
        """`waiting` is entered for as long as the user is being asked, with the subagent that asks."""
        super().__init__(client, session_id)
        self._waiting = waiting
        self._child = child

    def _of_child(self, child: Subagent) -> Editor:
        return EditorV2(self._client, child.id, self._waiting, child)

    def _about_approval(self, approval: Approval) -> Json:
        card, call_id = approval.card, approval.call_id
        subject: Json
        if card.command is not None and card.cwd and card.code is None:
            subject = {"type": "command", "command": card.command, "cwd": card.cwd, "toolCallId": call_id}
        else:
            call = describe_call(call_id, card)
            if details := patch_and_code(card):
                call["content"] = details
            subject = {"type": "tool_call", "toolCall": call}
        return {"title": card.title, "description": with_code(approval.reason), "subject": subject}

    def _about_question(self, question: Question) -> Json:
        subject = {"type": "tool_call", "toolCall": {"toolCallId": question.call_id}}
        return {"title": question.text, "subject": subject}

    async def _request(self, method: str, **fields: Any) -> Json:
        with self._waiting(self._child):
            return await super()._request(method, **fields)
