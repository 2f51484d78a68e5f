"""The limits on the size and nesting of a client's messages."""

from agent.base.errors import ConfigError
from agent.config.settings import Limits
from agent.host.host import Host


async def load_limits(host: Host) -> Limits:
    try:
        return (await host.settings()).settings.limits
    except ConfigError:  # session/new reports it: some editors never show an error from initialize
        return Limits()
