"""Turns the failures of the MCP SDK and of HTTP into messages that name a cause and a remedy."""

import httpx2
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from tools.base.errors import ToolError
from tools.mcp.connection_status import ConnectionStatus
from tools.mcp.errors import LoginNeededError
from tools.mcp.settings import McpServerSettings
from tools.mcp.text import clip_to_line
from tools.network.errors import setup_error_behind

_REMEDY_BY_STATUS = {
    401: "Check the key in its headers.",
    403: "Check the key in its headers.",
    404: "Check its url, and whether its type is http or sse.",
    405: "Check its url, and whether its type is http or sse.",
}


def unwrap_groups(error: BaseException) -> BaseException:
    """Return the first plain exception inside the exception groups that the SDK raises."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def is_error_response(error: BaseException) -> bool:
    """Whether the server answered with an error, as opposed to the connection failing."""
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def explain_error(error: BaseException, spec: McpServerSettings, status: ConnectionStatus) -> ToolError:
    """Return an error for the user and the model. In its message, "It" is the server."""
    error = unwrap_groups(error)
    if isinstance(error, AuthorizationRequiredError):
        return LoginNeededError(error.challenge)
    if isinstance(error, ToolError):
        return error
    return ToolError(_describe_http_failure(error, spec, status) or _describe_other_failure(error, status))


def _describe_http_failure(error: BaseException, spec: McpServerSettings, status: ConnectionStatus) -> str:
    """Describe a failure of the network or of HTTP. Return "" for any other."""
    if cause := setup_error_behind(error):
        return f"{spec.location} cannot be reached. {cause}"
    if status.got_web_page:
        return "It answered with a web page. Check that its url is that of the MCP endpoint."
    if isinstance(error, httpx2.TransportError):
        reason = clip_to_line(str(error), 200) or type(error).__name__
        return f"{spec.location} cannot be reached ({reason}). Check its url, and that it is running."

    code = status.http_status
    if httpx2.codes.is_redirect(code):
        return f"It redirects elsewhere (HTTP {code}). Give the final address as its url."
    if code >= httpx2.codes.BAD_REQUEST:
        remedy = _REMEDY_BY_STATUS.get(code, _quote_server_error(error))
        return f"It answered HTTP {code}. {remedy}".strip()
    return ""


def _describe_other_failure(error: BaseException, status: ConnectionStatus) -> str:
    if status.lost_reason:
        return status.lost_reason
    if isinstance(error, ConnectionClosedError):
        return "The connection closed."
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        field = clip_to_line(".".join(map(str, problem["loc"])), 200)
        return f"Its answer is not valid MCP ({field}: {problem['msg']})."
    return _quote_server_error(error) or f"{type(error).__name__}: {clip_to_line(str(error), 500)}"


def _quote_server_error(error: BaseException) -> str:
    if not isinstance(error, MCPError):
        return ""
    return f"It said: {clip_to_line(str(error), 2_000).rstrip('.')}."
