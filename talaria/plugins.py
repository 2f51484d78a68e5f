"""The public names for plugins. docs/plugins.md shows their use."""

from agent.features.memory.provider import MemoryProvider, Recalled
from agent.features.plugins.api import Block, Caller, Event, Excerpt, Plugin
from agent.services.chats.adapter import (
    Adapter,
    Attachment,
    ChatError,
    ChatSetup,
    Incoming,
    Outgoing,
    Span,
    TryLaterError,
)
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
