"""The public names for plugins. docs/backends.md shows their use."""

from tools.backends.remote import Link
from tools.errors import BackendError
from tools.workspace import Input, Sink

__all__ = ["BackendError", "Input", "Link", "Sink"]
