"""The note after a tool's result that reminds a guided model of its task, and of how far it has come.

Without it, a small model takes the last result for the question, and stops after describing it.
"""

from collections.abc import Sequence

from agent.runtime.guided.past_calls import PastCall
from agent.runtime.guided.tools import FINAL_ANSWER, WRITING_TOOLS

_MAX_REQUEST_CHARS = 600


def task_reminder(request: str, calls: Sequence[PastCall], unread: Sequence[str]) -> str:
    """A note that repeats the user's `request`, and says what the turn's `calls` have done so far."""
    if len(request) > _MAX_REQUEST_CHARS:
        half = _MAX_REQUEST_CHARS // 2
        request = f"{request[:half]} … {request[-half:]}"

    edited: list[str] = []
    last_command = None  # Only a command since the last edit counts.
    for call in calls:
        if call.name == "run_command":
            last_command = call
        elif call.name in WRITING_TOOLS and not call.has_failed:
            edited.append(call.path)
            last_command = None

    if edited:
        return f"<note>The user's request: {request}\n{_progress_after_edits(edited, last_command)}</note>"
    progress = _progress_before_edits(unread, last_command)
    return f"<note>{progress} Go on with the user's request: {request}</note>"


def _progress_before_edits(unread: Sequence[str], last_command: PastCall | None) -> str:
    if last_command:
        progress = f"So far you have edited no file. {_describe_outcome(last_command)}"
    else:
        progress = "So far you have edited no file and run nothing."
    return f"{progress} You have not read {', '.join(unread)}." if unread else progress


def _progress_after_edits(edited: Sequence[str], last_command: PastCall | None) -> str:
    names = ", ".join(dict.fromkeys(edited))
    outcome = _describe_outcome(last_command) if last_command else "You have run nothing since."
    return (
        f"Your change to {names} is saved. {outcome} "
        f"If a part of the request is left, do that next. If not, give your {FINAL_ANSWER}."
    )


def _describe_outcome(command: PastCall) -> str:
    if command.status in ("refused", "rejected"):
        return "Your last command was not allowed."
    return "Your last command failed." if command.has_failed else "Your last command succeeded."
