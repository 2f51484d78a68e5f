"""Writes a session's conversation as a Markdown document."""

from agent.base.markdown import escape_markdown, fenced, inline_code
from agent.transcript import events
from agent.transcript.approval_text import diff_text
from agent.transcript.history import History
from agent.transcript.narrator import Narrator
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import SessionRecord
from sessions.ledger.values import PlanStep
from talaria.terminal.output import local_time


def session_as_markdown(record: SessionRecord, history: History) -> str:
    options = record.options
    pieces = [
        f"# {escape_markdown(record.title or 'Session')}\n\n",
        f"Session {record.id}, begun {local_time(record.created)} in {inline_code(options.cwd)}",
        f" with {inline_code(options.model or 'no model')}.",
    ]

    narrator = Narrator()
    follows_model_text = False  # The model's text may come in pieces, which form one paragraph.
    for stored in history.branch:
        for event in narrator.narrate(stored.entry, live=False):
            if isinstance(event, events.ModelText):
                pieces.append(event.text if follows_model_text else f"\n\n{event.text}")
            elif section := _event_as_markdown(event):
                pieces.append(f"\n\n{section}")
            follows_model_text = isinstance(event, events.ModelText)
    return "".join(pieces)


def _event_as_markdown(event: events.Event) -> str:
    """The Markdown for one event, or "" if the document leaves it out."""
    match event:
        case events.UserText(parts):
            return f"## User\n\n{fenced(Prompt(parts=parts).text())}\n\n## Talaria"
        case events.DirectAnswer(text):
            return text
        case events.CallShown(_, card):
            heading = fenced(card.command, "sh") if card.command else inline_code(card.title)
            diffs = [fenced(diff_text(diff), "diff") for diff in card.diffs]
            return "\n\n".join([heading, *diffs])
        case events.CallEnded(result):
            text = result.text if result.display is None else result.display
            return fenced(text) if text else ""
        case events.PlanChanged(steps):
            return "\n".join(_checklist_item(step) for step in steps)
        case events.Notice(_, title, detail):
            return f"*{title}.* {escape_markdown(detail)}".strip()
    return ""


def _checklist_item(step: PlanStep) -> str:
    box = "[x]" if step.status == "completed" else "[ ]"
    return f"- {box} {inline_code(step.text)}"
