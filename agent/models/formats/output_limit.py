"""How long a reply to ask for. With no limit, some hosts stop near 2,048 tokens."""

from agent.config.model_facts import Facts, room_for_reply
from agent.config.providers import Provider

_LOWEST_DEFAULT_TOKENS = 2_048


def output_limit(provider: Provider, facts: Facts) -> int | None:
    """None leaves it to the server."""
    most = facts.most_output()
    if provider.wire == "messages" or facts.chosen_output_tokens or facts.output_ceiling:
        return most
    if provider.local or facts.constrains_output:  # servers that people run themselves fill the window
        return None
    if provider.wire in ("responses", "gemini") and not facts.output_tokens:
        return None  # their default is all that the model can write, which beats a guess
    if facts.window is None:
        return most

    # Many hosts refuse a request whose prompt and limit together pass the window.
    room = room_for_reply(facts.window)
    return min(most, room) if room > _LOWEST_DEFAULT_TOKENS else None
