"""Tokens and cost, as the user reads them."""

from sessions.ledger.values import Usage


def describe_usage(usage: Usage | None, *, is_whole: bool) -> str:
    if usage is None:
        return "Tokens and cost: not reported"
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = "not reported" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    if usage.cost_usd is not None and (usage.is_partial or not is_whole):
        cost += " or more"
    return f"Tokens: {usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out; cost: {cost}"
