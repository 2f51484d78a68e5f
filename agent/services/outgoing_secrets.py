"""Finds secrets in what leaves the machine outside a turn: an export, a delivery, a chat's reply."""

import asyncio
from typing import TYPE_CHECKING

from agent.runtime.secrets.sources import add_secrets_from_settings
from tools.secrets.detector import SecretDetector

if TYPE_CHECKING:
    from agent.host.host import Host


async def load_secret_detector(host: "Host") -> SecretDetector:
    """Return the host's detector, taught every stored key. This opens the keyring. Raises ConfigError."""
    await asyncio.to_thread(host.credentials.load_all)
    settings = (await host.settings()).settings
    await asyncio.to_thread(add_secrets_from_settings, host.detector, settings, host.environ)
    return host.detector
