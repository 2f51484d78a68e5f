"""Refuses the actions that only the user may take, when it was the agent that started this process."""

from collections.abc import Mapping

from agent.base.errors import AgentError
from tools.process.marks import COMMAND_MARK_VARIABLE


def require_user(environ: Mapping[str, str], action: str, alternative: str) -> None:
    """Raise if this process was started by one of the agent's commands.

    Without this, a model could grant itself permissions in a mode where commands run unasked.
    `action` completes "Only the user ...", and `alternative` tells the model what to do instead.
    """
    if environ.get(COMMAND_MARK_VARIABLE):
        raise AgentError(
            f"Only the user {action}, and this command was started by the agent. "
            f"{alternative}, or run this in your own terminal."
        )
