"""Asks the user for approvals and answers, with LSP's messages that offer choices."""

import logging
import re
from collections.abc import Sequence

from lsprotocol import types

from agent.subagents.flatten import flatten_approval
from agent.transcript.approval_text import ALLOW_ONCE_LABEL, REJECT_LABEL, describe_approval
from agent.transcript.frontend import Approval, ApprovalDecision, Question
from agent.transcript.visible_text import visible
from talaria.frontends.lsp.client import EditorRequestError, LspClient

log = logging.getLogger(__name__)

# This matches one row of a message as an editor might show it: a line, or 100 characters of a longer one.
_ROW = re.compile(r"[^\n]{1,100}\n?|\n")
_ROWS_PER_PAGE = 20


class MessageApprover:
    def __init__(self, client: LspClient, *, only_reads: bool) -> None:
        self._client = client
        self._only_reads = only_reads
        self.could_not_ask = False

    async def approve(self, approval: Approval) -> ApprovalDecision:
        if self._only_reads and approval.card.kind == "switch_mode":
            return ApprovalDecision("unavailable", "nobody", "this action only reads")

        approval = flatten_approval(approval)
        text = describe_approval(approval.card, approval.reason, approval.always)
        # A message can appear while the user types, and Enter takes the first choice.
        labels = [REJECT_LABEL, ALLOW_ONCE_LABEL]
        if text.always:
            labels.append(text.always_label)
        try:
            choice = await self._choose(text.as_plain_text(), labels)
        except EditorRequestError as error:
            self.could_not_ask = True
            return ApprovalDecision("unavailable", "nobody", f"the editor could not ask ({error})")

        by = f"user in {self._client.name}"
        if choice == ALLOW_ONCE_LABEL:
            return ApprovalDecision("once", by)
        if text.always and choice == text.always_label:
            return ApprovalDecision("always", by)
        return ApprovalDecision("reject", by)

    async def ask(self, question: Question) -> str | None:
        """Have the user pick one of the question's options. LSP has no way to ask for free text."""
        if not question.options:
            return None
        options = {visible(option): option for option in question.options}
        try:
            return options.get(await self._choose(question.text, list(options)))
        except EditorRequestError as error:
            log.info("The editor did not show a question: %s", error)
            return None

    async def _choose(self, text: str, titles: Sequence[str]) -> str:
        """Show a message with choices. Returns the title that was chosen, or "" if it was dismissed.

        A long text comes in parts, because editors cut a message, and let nothing else be read behind it.
        """
        rows = _ROW.findall(visible(f"Talaria: {text}"))
        pages = [
            "".join(rows[start : start + _ROWS_PER_PAGE]) for start in range(0, len(rows), _ROWS_PER_PAGE)
        ]
        async with self._client.question_lock:
            if len(pages) == 1:
                return await self._show_choices(pages[0], titles)

            index = 0
            while True:
                next_index = (index + 1) % len(pages)
                next_title = f"Show part {next_index + 1}"
                page = f"[Part {index + 1} of {len(pages)}]\n{pages[index]}"
                choice = await self._show_choices(page, [next_title, *titles])
                if choice != next_title:
                    return choice
                index = next_index

    async def _show_choices(self, text: str, titles: Sequence[str]) -> str:
        """Show one message, and wait for the choice. Raises EditorRequestError if the editor cannot ask."""
        actions = [types.MessageActionItem(title) for title in titles]
        params = types.ShowMessageRequestParams(types.MessageType.Warning, text, actions)
        chosen = await self._client.request(types.WINDOW_SHOW_MESSAGE_REQUEST, params, waits_for_user=True)
        if chosen is None and not self._client.supports("window.show_message"):
            raise EditorRequestError("it declares no message requests")
        return str(chosen.title) if chosen else ""
