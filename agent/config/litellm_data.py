"""Reads the data files that come with LiteLLM, without importing it, which takes seconds."""

import importlib.util
import json
import logging
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)


@cache
def litellm_provider_names() -> frozenset[str]:
    """Those that can chat."""
    providers = json.loads(read_litellm_file("provider_endpoints_support_backup.json") or "{}").get(
        "providers", {}
    )
    return frozenset(
        name for name, about in providers.items() if about.get("endpoints", {}).get("chat_completions")
    )


def read_litellm_file(name: str) -> bytes:
    spec = importlib.util.find_spec("litellm")
    try:
        return Path(spec.origin).with_name(name).read_bytes() if spec and spec.origin else b""
    except OSError as error:
        log.warning("LiteLLM's catalogue cannot be read: %s", error)
        return b""
