"""The limits on the size and nesting of a client's messages."""

from agent.base.errors import ConfigError
from agent.config.tables.limits import Limits
from agent.host.host import Host


async def load_limits(host: Host) -> Limits:
    """The limits in the user's settings, or the defaults if those settings cannot be read."""
    try:
        return (await host.settings()).settings.limits
    except ConfigError:
        # `session/new` reports the error, because some editors never show one from `initialize`.
        return Limits()
