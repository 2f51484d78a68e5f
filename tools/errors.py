"""The failure of a tool call."""


class ToolError(Exception):
    """A call cannot be carried out. The message goes to the model, and tells it how to recover."""
