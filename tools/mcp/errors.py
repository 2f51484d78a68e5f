"""The error of a server that wants a login. It is kept apart from oauth.py, which is slow to import."""

from typing import TYPE_CHECKING

from tools.base.errors import ToolError

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge


class LoginNeededError(ToolError):
    """The server refuses requests until the user logs in. `challenge` says where, and with which scopes."""

    def __init__(self, challenge: "Challenge | None") -> None:
        super().__init__("It needs a login.")
        self.challenge = challenge
