"""The ways in which a guided request can fail."""

from agent.base.errors import ModelError
from sessions.ledger.entries import Reply


class SchemaRefusedError(ModelError):
    """The server cannot hold a reply to our schema."""


class RepeatedCallError(ModelError):
    """A guided model made a call again, although its result could not have changed."""

    def __init__(self, reply: Reply, tool_name: str) -> None:
        super().__init__(f"{reply.model} keeps making the same call of {tool_name}.", "doubtful")
        self.usage = reply.usage
        self.tool_name = tool_name
