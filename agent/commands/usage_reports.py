"""The answers to /context and /cost."""

from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.config.model_facts import ModelFacts
from agent.runtime.context.compaction import compaction_threshold
from agent.transcript.compacted_messages import messages_size
from agent.transcript.history import History
from agent.transcript.messages import ToolMessage, UserMessage
from agent.transcript.narrator import describe_compaction
from sessions.ledger import entries
from sessions.ledger.values import Options, Usage, is_priced, total_usage

_MAX_LISTED_CACHE_BREAKS = 10
_SUBAGENTS = "subagents"  # Their usage is listed under this name, as if they were one more model.


def describe_context(history: History, model: str, facts: ModelFacts) -> str:
    """Say what fills the model's context window, and what has broken the provider's prompt cache."""
    tokens = _estimate_tokens_by_source(history)
    used = sum(tokens.values())
    window = facts.window
    heading = f"About {used:,} tokens are in the window of {inline_code(model)}"
    if window:
        heading += (
            f": {used / window:.0%} of {window:,}. It is compacted at {compaction_threshold(window):,}."
        )
    else:
        heading += ", whose size is unknown. It is compacted when the provider says that it is too long."
    contents = bullet_list(heading, [f"{source}: {count:,}" for source, count in tokens.items()])

    latest_first = _cache_breaks(history)[::-1]
    if not latest_first:
        return f"{contents}\n\nEach request has extended the one before."
    breaks = bullet_list(
        "The cached prefix was broken by, latest first:", latest_first, _MAX_LISTED_CACHE_BREAKS
    )
    return f"{contents}\n\n{breaks}"


def describe_cost(history: History) -> str:
    """Say what the session has cost, in all and for each model."""
    usages_by_model = _usages_by_model(history)
    if not usages_by_model:
        return "No model has been asked yet."

    lines = []
    for model, usages in usages_by_model.items():
        noun = "call" if len(usages) == 1 else "calls"
        calls = "in all" if model == _SUBAGENTS else f"{len(usages):,} {noun}"
        lines.append(f"{inline_code(model)}: {calls}; {_describe_tokens_and_cost(usages)}")
    return bullet_list(f"Cost of this session: {_describe_dollars(_all_usages(usages_by_model))}.", lines)


def known_cost(history: History) -> tuple[float, bool]:
    """The dollars that /cost adds up, and whether the cost of every call is known."""
    usages = _all_usages(_usages_by_model(history))
    dollars = sum(usage.cost_usd or 0 for usage in usages if usage)
    return dollars, all(map(is_priced, usages))


def _estimate_tokens_by_source(history: History) -> dict[str, int]:
    conversation = history.conversation
    messages = conversation.messages()

    def size_of(kind: type) -> int:
        return messages_size(message for message in messages if isinstance(message, kind))

    sizes = {
        "System prompt and tools": conversation.fixed_size,
        "Your messages, and Talaria's notes": size_of(UserMessage),
        "The model's replies": size_of(entries.Reply),
        "Tool results": size_of(ToolMessage),
    }
    return {source: int(size * conversation.tokens_per_byte) for source, size in sizes.items()}


def _usages_by_model(history: History) -> dict[str, list[Usage | None]]:
    """The usage of each call to each model, or None where it is unknown. Undone turns were paid for too."""
    by_model: dict[str, list[Usage | None]] = {}
    chosen_model = ""
    is_streaming = False
    for stored in history.stored:
        entry = stored.entry
        match entry:
            case entries.Setup() | entries.Configured():
                chosen_model = entry.options.model or ""
            case entries.Reply() | entries.Consulted():
                by_model.setdefault(entry.model, []).append(entry.usage)
            case entries.Reported(is_earlier=False):
                usages = by_model.setdefault(_SUBAGENTS, [])
                usages.append(entry.usage)
                if is_priced(entry.usage) and not entry.is_priced:
                    usages.append(None)  # This stands for the part of its cost that is unknown.
            case entries.TurnEnded() if is_streaming:  # The turn ended in the middle of a reply.
                by_model.setdefault(chosen_model, []).append(None)
        is_streaming = isinstance(entry, entries.Streamed)
    return by_model


def _all_usages(usages_by_model: dict[str, list[Usage | None]]) -> list[Usage | None]:
    return [usage for usages in usages_by_model.values() for usage in usages]


def _describe_tokens_and_cost(usages: list[Usage | None]) -> str:
    total = total_usage([usage for usage in usages if usage])
    if total is None:
        return "tokens and cost unknown"

    cached = "cache hits unknown"
    if total.cached_tokens is not None:
        cached = f"{total.cached_tokens / max(total.input_tokens, 1):.0%} from the cache"
    tokens = f"{total.input_tokens:,} tokens in ({cached}), {total.output_tokens:,} out"
    return f"{tokens}; {_describe_dollars(usages)}"


def _describe_dollars(usages: list[Usage | None]) -> str:
    """The total cost, marked as a lower bound if the cost of some calls is unknown."""
    dollars = sum(usage.cost_usd for usage in usages if usage and usage.cost_usd is not None)
    unknown_count = sum(not is_priced(usage) for usage in usages)
    if not unknown_count:
        return f"${dollars:,.4f}"
    if not dollars:
        return "unknown"
    return f"${dollars:,.4f} or more ({unknown_count:,} of unknown cost)"


def _cache_breaks(history: History) -> list[str]:
    """Describe, oldest first, each event after which a request did not extend the one before it."""
    breaks = []
    options = None
    for stored in history.stored:
        if description := _describe_cache_break(stored.entry, options):
            breaks.append(description)
        if isinstance(stored.entry, entries.Setup | entries.Configured):
            options = stored.entry.options
    return breaks


def _describe_cache_break(entry: entries.Entry, old_options: Options | None) -> str:
    """How `entry` broke the cached prefix, or "" if it did not."""
    match entry:
        case entries.Compacted():
            return f"{describe_compaction(entry)}. {escape_markdown(entry.reason)}"
        case entries.Retooled():
            return "A change to the list of tools"
        case entries.Rerouted():
            return f"A switch to {inline_code(entry.model) if entry.model else 'the chosen model'}"
        case entries.Configured(options=new) if old_options and new.model != old_options.model:
            return f"A switch to {inline_code(new.model or '')}"
        case entries.Configured(options=new) if old_options and new.thinking != old_options.thinking:
            return f"A switch to the thinking level {new.thinking}"
        case entries.Undone() | entries.Redone() | entries.Cleared():
            return {"undone": "An undo", "redone": "A redo", "cleared": "`/clear`"}[entry.kind]
        case entries.TurnEnded(reason="refusal"):
            return "A turn that was refused, and so taken back"
    return ""
