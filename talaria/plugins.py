"""The public names for plugins. docs/plugins.md shows their use."""

from agent.memory.provider import MemoryProvider, Recalled
from agent.plugins.api import Block, Caller, Event, Excerpt, Plugin
from tools.backends.remote import Link
from tools.contract import Parameters
from tools.errors import BackendError, ToolError
from tools.workspace import Input, Sink

__all__ = [
    "BackendError",
    "Block",
    "Caller",
    "Event",
    "Excerpt",
    "Input",
    "Link",
    "MemoryProvider",
    "Parameters",
    "Plugin",
    "Recalled",
    "Sink",
    "ToolError",
]
