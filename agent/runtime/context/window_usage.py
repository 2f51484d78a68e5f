"""Reports how full the model's window is, and warns when a local server's is too small or drops text."""

from typing import NamedTuple

from agent.models.interface import Model
from agent.models.session_models import SessionModels
from agent.runtime.guided.step_format import is_guided
from agent.transcript.events import ContextUsed
from agent.transcript.journal import Journal
from sessions.ledger.entries import Reply

_MIN_WORKABLE_WINDOW = 12_000
_MIN_TRUNCATED_TOKENS = 256  # No server's window is smaller, so a lower count is merely wrong.
_USUAL_BYTES_PER_TOKEN = 4
_MAX_BYTES_PER_TOKEN = 8
_MIN_GROWTH_BYTES = 2_000  # A request that has grown by more than this must have more tokens.
_HOW_TO_ENLARGE_WINDOW = (
    "Give the model a larger context where it is served (--ctx-size for llama.cpp). For Ollama, or a server "
    "that does not say its window, set context_tokens."
)


class RequestSize(NamedTuple):
    sent_bytes: int
    read_tokens: int  # This is the server's own count.


def report_usage(
    journal: Journal, models: SessionModels, model: Model, reply: Reply, previous_size: RequestSize | None
) -> None:
    """After a reply, show how full the window is and warn of a window that is too small.

    `previous_size` is that of the same model's previous request. A figure that is unknown is not made up.
    """
    history = journal.history
    window = models.facts(model).window
    usage = None if reply.usage and reply.usage.is_partial else reply.usage
    if usage and window:
        tokens = usage.input_tokens + usage.output_tokens
        journal.emit(ContextUsed(tokens, window, history.cost_usd, history.is_cost_partial))

    if model.provider.local and window and window < _MIN_WORKABLE_WINDOW:
        models.warn_once(f"{model.name} has a window of only {window:,} tokens", _HOW_TO_ENLARGE_WINDOW)

    if is_guided(reply):  # Its request was shorter than the conversation, so the sizes would not agree.
        return
    counted = history.conversation.last_counted
    if not usage or not counted or model.provider.is_hosted:
        return
    size = RequestSize(*counted)
    if _seems_truncated(size, previous_size):
        sent_tokens = size.sent_bytes // _USUAL_BYTES_PER_TOKEN
        detail = f"It was sent about {sent_tokens:,} tokens, and says that it read {size.read_tokens:,}."
        title = f"The server of {model.name} seems to cut the prompt"
        models.warn_once(title, f"{detail} {_HOW_TO_ENLARGE_WINDOW}")


def _seems_truncated(size: RequestSize, previous: RequestSize | None) -> bool:
    """Whether the server read too few tokens for the request, or no more although the request has grown."""
    if size.read_tokens < _MIN_TRUNCATED_TOKENS:
        return False
    if size.sent_bytes > size.read_tokens * _MAX_BYTES_PER_TOKEN:
        return True
    if previous is None:
        return False
    has_grown = size.sent_bytes > previous.sent_bytes + _MIN_GROWTH_BYTES
    return has_grown and size.read_tokens <= previous.read_tokens
