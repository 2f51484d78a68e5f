"""The failures of a tool call."""


class ToolError(Exception):
    """A call cannot be carried out. The message goes to the model, and tells it how to recover."""


class CheckpointError(Exception):
    """What a call would replace could not be kept. The message, for the user, names cause and remedy."""


class EditorDeclinedError(Exception):
    """The editor answered a read with an error, other than that there is no such file."""


class BackendError(Exception):
    """The place where commands run cannot be reached. The message, for the user, names cause and remedy."""
