"""How long a reply to ask for. With no limit, some hosts stop near 2,048 tokens."""

from agent.config.model_facts import ModelFacts, room_for_reply
from agent.config.providers import Provider

_LOWEST_DEFAULT_TOKENS = 2_048


def output_limit(provider: Provider, facts: ModelFacts) -> int | None:
    """The most tokens that a request should let the model write, or None to leave that to the server."""
    max_tokens = facts.max_output_tokens()
    is_limit_required = provider.wire == "messages"
    if is_limit_required or facts.chosen_output_tokens or facts.output_ceiling:
        return max_tokens
    if provider.local or facts.constrains_output:
        return None  # A server that people run themselves lets the reply fill the window.
    if provider.wire in ("responses", "gemini") and not facts.output_tokens:
        return None  # Their default is all that the model can write, which beats a guess.
    if facts.window is None:
        return max_tokens

    # Many hosts refuse a request whose prompt and limit together pass the window.
    room = room_for_reply(facts.window)
    return min(max_tokens, room) if room > _LOWEST_DEFAULT_TOKENS else None
