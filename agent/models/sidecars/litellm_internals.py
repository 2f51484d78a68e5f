"""Every use of a part of LiteLLM that it does not document. Only litellm_relay.py's process loads this.

pyproject.toml holds LiteLLM to one minor version because of this file. Before raising that bound, run the
tests in tests/agent/models, the thorough ones included.
"""

import importlib
from contextvars import ContextVar
from typing import Any

_native_finish_reasons: ContextVar[list[str]] = ContextVar("native_finish_reasons")


class _RecordingFinishReasonMap(dict[str, str]):
    """Stands in for LiteLLM's table of finish reasons, and records each reason that is looked up."""

    def get(self, reason: str, default: Any = None) -> Any:
        _native_finish_reasons.get([]).append(str(reason))
        return super().get(reason, default)


def install_finish_reason_recorder() -> None:
    """Make `record_finish_reasons` work. Call this once, after importing LiteLLM.

    LiteLLM turns a reason that means failure, such as Bedrock's "malformed_tool_use", into "stop". A stream
    from Bedrock keeps no trace of the original, so the only place to see it is the lookup in this table.
    """
    helpers: Any = importlib.import_module("litellm.litellm_core_utils.core_helpers")
    helpers._FINISH_REASON_MAP = _RecordingFinishReasonMap(helpers._FINISH_REASON_MAP)


def record_finish_reasons() -> list[str]:
    """Return a list that fills with the provider's own finish reasons, for the current task's request."""
    reasons: list[str] = []
    _native_finish_reasons.set(reasons)
    return reasons


def provider_ended_stream(stream: Any) -> bool:
    """Whether the provider gave a finish reason. LiteLLM makes one up for a stream that was cut off."""
    return bool(stream.received_finish_reason or stream.intermittent_finish_reason)


def sign_in(provider: str) -> None:
    """Run the provider's sign-in, unless a token is stored. It works only before an event loop runs."""
    module = importlib.import_module(f"litellm.llms.{provider}.authenticator")
    module.Authenticator().get_access_token()
