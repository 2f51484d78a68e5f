"""The answers to /context and /cost."""

from collections.abc import Iterator

from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.config.model_facts import ModelFacts
from agent.runtime.context.compaction import compaction_threshold
from agent.transcript.compacted_messages import messages_size
from agent.transcript.history import History
from agent.transcript.messages import ToolMessage, UserMessage
from agent.transcript.narrator import describe_compaction
from sessions.ledger import entries
from sessions.ledger.values import Usage, is_priced, total_usage

_MOST_BREAKS = 10
_SUBAGENTS = "subagents"


def describe_context(history: History, model: str, facts: ModelFacts) -> str:
    conversation, window = history.conversation, facts.window
    messages = conversation.messages()
    shares = {
        "System prompt and tools": conversation.fixed_size,
        "Your messages, and Talaria's notes": messages_size(
            m for m in messages if isinstance(m, UserMessage)
        ),
        "The model's replies": messages_size(m for m in messages if isinstance(m, entries.Reply)),
        "Tool results": messages_size(m for m in messages if isinstance(m, ToolMessage)),
    }
    tokens = {name: int(size * conversation.tokens_per_byte) for name, size in shares.items()}
    used = sum(tokens.values())
    lead = f"About {used:,} tokens are in the window of {inline_code(model)}"
    if window:
        lead += f": {used / window:.0%} of {window:,}. It is compacted at {compaction_threshold(window):,}."
    else:
        lead += ", whose size is unknown. It is compacted when the provider says that it is too long."
    breaks = list(_breaks(history))
    return "\n\n".join(
        [
            bullet_list(lead, [f"{name}: {count:,}" for name, count in tokens.items()]),
            bullet_list("The cached prefix was broken by, latest first:", breaks[::-1], _MOST_BREAKS)
            or "Each request has extended the one before.",
        ]
    )


def describe_cost(history: History) -> str:
    if not (by_model := _usages_by_model(history)):
        return "No model has been asked yet."
    everything = [usage for usages in by_model.values() for usage in usages]
    lines = [
        f"{inline_code(model)}: {_figures(usages, model != _SUBAGENTS)}" for model, usages in by_model.items()
    ]
    return bullet_list(f"Cost of this session: {_dollars(everything)}.", lines)


def known_cost(history: History) -> tuple[float, bool]:
    """The dollars that /cost adds up, and whether those are of every call."""
    usages = [usage for usages in _usages_by_model(history).values() for usage in usages]
    return sum(usage.cost_usd or 0 for usage in usages if usage), all(map(is_priced, usages))


def _usages_by_model(history: History) -> dict[str, list[Usage | None]]:
    """Undone turns count too, since they were paid for."""
    by_model: dict[str, list[Usage | None]] = {}
    chosen, is_streaming = "", False
    for entry in (stored.entry for stored in history.stored):
        match entry:
            case entries.Setup() | entries.Configured():
                chosen = entry.options.model or ""
            case entries.Reply() | entries.Consulted():
                by_model.setdefault(entry.model, []).append(entry.usage)
            case entries.Reported(is_earlier=False):
                usages = by_model.setdefault(_SUBAGENTS, [])
                usages.append(entry.usage)
                if is_priced(entry.usage) and not entry.is_priced:
                    usages.append(None)
            case entries.TurnEnded() if is_streaming:  # in the middle of a reply
                by_model.setdefault(chosen, []).append(None)
        is_streaming = isinstance(entry, entries.Streamed)
    return by_model


def _figures(usages: list[Usage | None], are_calls: bool) -> str:
    calls = f"{len(usages):,} call{'s' * (len(usages) > 1)}" if are_calls else "in all"
    if (total := total_usage([usage for usage in usages if usage])) is None:
        return f"{calls}; tokens and cost unknown"
    cached = "cache hits unknown"
    if total.cached_tokens is not None:
        cached = f"{total.cached_tokens / max(total.input_tokens, 1):.0%} from the cache"
    tokens = f"{total.input_tokens:,} tokens in ({cached}), {total.output_tokens:,} out"
    return f"{calls}; {tokens}; {_dollars(usages)}"


def _dollars(usages: list[Usage | None]) -> str:
    costs = [usage.cost_usd for usage in usages if usage and usage.cost_usd is not None]
    unknown = sum(not is_priced(usage) for usage in usages)
    if not unknown:
        return f"${sum(costs):,.4f}"
    return f"${sum(costs):,.4f} or more ({unknown:,} of unknown cost)" if sum(costs) else "unknown"


def _breaks(history: History) -> Iterator[str]:
    options = None
    for stored in history.stored:
        match entry := stored.entry:
            case entries.Compacted():
                yield f"{describe_compaction(entry)}. {escape_markdown(entry.reason)}"
            case entries.Retooled():
                yield "A change to the list of tools"
            case entries.Rerouted():
                yield f"A switch to {inline_code(entry.model) if entry.model else 'the chosen model'}"
            case entries.Configured(options=new) if options and new.model != options.model:
                yield f"A switch to {inline_code(new.model or '')}"
            case entries.Configured(options=new) if options and new.thinking != options.thinking:
                yield f"A switch to the thinking level {new.thinking}"
            case entries.Undone() | entries.Redone() | entries.Cleared():
                yield {"undone": "An undo", "redone": "A redo", "cleared": "`/clear`"}[entry.kind]
            case entries.TurnEnded(reason="refusal"):
                yield "A turn that was refused, and so taken back"
        options = entry.options if isinstance(entry, entries.Setup | entries.Configured) else options
