"""Puts the failures of the SDK and of HTTP into words."""

import httpx2
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from tools.base.errors import ToolError
from tools.mcp.connection_context import LoginNeededError, Signs
from tools.mcp.names import one_line
from tools.mcp.settings import McpServerSettings
from tools.network.errors import setup_error_behind

_REMEDIES = {
    401: "Check the key in its headers.",
    403: "Check the key in its headers.",
    404: "Check its url, and whether its type is http or sse.",
    405: "Check its url, and whether its type is http or sse.",
}


def innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explained(error: BaseException, spec: McpServerSettings, signs: Signs) -> ToolError:
    error = innermost(error)
    if isinstance(error, AuthorizationRequiredError):
        return LoginNeededError(error.challenge)
    if isinstance(error, ToolError):
        return error
    if cause := setup_error_behind(error):
        return ToolError(f"{spec.where} cannot be reached. {cause}")
    if signs.is_page:
        return ToolError("It answered with a web page. Check that its url is that of the MCP endpoint.")
    if isinstance(error, httpx2.TransportError):
        why = one_line(str(error), 200) or type(error).__name__
        return ToolError(f"{spec.where} cannot be reached ({why}). Check its url, and that it is running.")
    said = f"It said: {one_line(str(error), 2_000).rstrip('.')}." * isinstance(error, MCPError)
    if 300 <= signs.status < 400:
        return ToolError(f"It redirects elsewhere (HTTP {signs.status}). Give the final address as its url.")
    if signs.status >= 400:
        return ToolError(f"It answered HTTP {signs.status}. {_REMEDIES.get(signs.status, said)}".strip())
    if signs.lost or isinstance(error, ConnectionClosedError):
        return ToolError(signs.lost or "The connection closed.")
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = one_line(".".join(map(str, fault["loc"])), 200)
        return ToolError(f"Its answer is not valid MCP ({place}: {fault['msg']}).")
    return ToolError(said or f"{type(error).__name__}: {one_line(str(error), 500)}")
