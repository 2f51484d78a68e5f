"""The public names for plugins. docs/guides/plugins.md shows their use."""

from agent.features.plugins.api import Block, Caller, Event, Plugin
from agent.runtime.plugin_interfaces.chat_adapter import (
    Adapter,
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    Outgoing,
    Span,
    TryLaterError,
)
from agent.runtime.plugin_interfaces.context_engine import Excerpt
from agent.runtime.plugin_interfaces.memory_provider import MemoryProvider, Recalled
from tools.backends.remote import Link
from tools.base.errors import BackendError, ToolError
from tools.contract.tool import Parameters
from tools.workspace.interface import Input, Sink

__all__ = [
    "Adapter",
    "Attachment",
    "BackendError",
    "Block",
    "Caller",
    "ChatError",
    "ChatSetup",
    "Event",
    "Excerpt",
    "Incoming",
    "Input",
    "Link",
    "MemoryProvider",
    "Outgoing",
    "Parameters",
    "Plugin",
    "Recalled",
    "Sink",
    "Span",
    "ToolError",
    "TryLaterError",
]
