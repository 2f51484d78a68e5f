"""Reports how full the model's window is, and warns when a local server's is too small or drops text."""

from agent.models.interface import Model
from agent.models.session_models import SessionModels
from agent.runtime.guided.step_format import is_guided
from agent.transcript.events import ContextUsed
from agent.transcript.journal import Journal
from sessions.ledger.entries import Reply

_WORKABLE_WINDOW = 12_000
_LEAST_CUT_TOKENS = 256  # no server's window is smaller, so a lower count is merely wrong
_MOST_BYTES_PER_TOKEN = 8
_SURE_GROWTH_BYTES = 2_000
_ENLARGE = (
    "Give the model a larger context where it is served (--ctx-size for llama.cpp). For Ollama, or a server "
    "that does not say its window, set context_tokens."
)

Count = tuple[int, int]  # a request's bytes, and the tokens that the server took in


def report_usage(
    journal: Journal, models: SessionModels, model: Model, reply: Reply, before: Count | None
) -> None:
    """Where a figure is unknown, nothing is made up. `before` is for the same model's previous request."""
    usage = None if reply.usage and reply.usage.is_partial else reply.usage
    window, count = models.facts(model).window, journal.history.conversation.last_counted
    if usage and window:
        tokens = usage.input_tokens + usage.output_tokens
        journal.emit(ContextUsed(tokens, window, journal.history.cost_usd, journal.history.is_cost_partial))
    if model.provider.local and window and window < _WORKABLE_WINDOW:
        models.warn_once(f"{model.name} has a window of only {window:,} tokens", _ENLARGE)
    if is_guided(reply):  # its request was shorter than the conversation
        return
    if usage and count and not model.provider.is_hosted and _seems_cut(count, before):
        detail = f"It was sent about {count[0] // 4:,} tokens, and says that it read {count[1]:,}. {_ENLARGE}"
        models.warn_once(f"The server of {model.name} seems to cut the prompt", detail)


def _seems_cut(count: Count, before: Count | None) -> bool:
    size, tokens = count
    is_stuck = before is not None and size > before[0] + _SURE_GROWTH_BYTES and tokens <= before[1]
    return tokens >= _LEAST_CUT_TOKENS and (is_stuck or size > tokens * _MOST_BYTES_PER_TOKEN)
