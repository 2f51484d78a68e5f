"""Decides what an approval shows. A front end only lays these words out in its own medium.

The terminal chat and the gateway are ACP clients, so they get these words in a permission request.
"""

from dataclasses import dataclass

from agent.transcript.visible_text import spell_out, visible_card
from sessions.ledger.values import Card, Diff
from tools.base.diffs import unified_diff

ALLOW_ONCE_LABEL = "Allow once"
REJECT_LABEL = "Reject"


@dataclass(frozen=True)
class ApprovalText:
    """The words of an approval, with every invisible character spelled out. They are only to be shown."""

    card: Card  # It holds the title, command, folder, code and diffs.
    reason: str  # Why the gate asks.
    always: str  # What "always" would allow, and for how long. Empty if that answer is not offered.

    @property
    def always_label(self) -> str:
        """The label of the "always" button, without Markdown. Empty if that answer is not offered."""
        if not self.always:
            return ""
        return f"Allow {self.always.replace('`', '')}"

    def as_plain_text(self) -> str:
        """All that is to be approved, for a medium that has no layout of its own."""
        card = self.card
        heading = "Run a command" if card.title == card.command else card.title
        lines = [heading, self.reason]
        if card.cwd:
            lines.append(f"In {card.cwd}")
        if card.command:
            lines.append(f"$ {card.command}")
        if card.code:
            lines.append(card.code)
        for diff in card.diffs:
            lines += [diff.path, diff_text(diff)]
        return "\n".join(line for line in lines if line)


def describe_approval(card: Card, reason: str, always: str) -> ApprovalText:
    """Put an approval into words, whether it is a live turn's or a parked job's."""
    return ApprovalText(visible_card(card), spell_out(reason), spell_out(always))


def diff_text(diff: Diff) -> str:
    """One file's change as a unified diff."""
    return unified_diff(diff.old or "", diff.new or "", skipped=diff.skipped)
