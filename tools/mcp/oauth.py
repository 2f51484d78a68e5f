"""OAuth for MCP servers. A connection uses and refreshes stored tokens, but only `log_in` opens a browser."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from mcp.client import oauth

from tools.base.errors import ToolError
from tools.mcp.settings import McpServerSettings
from tools.mcp.text import clip_to_line
from tools.network.client import make_client
from tools.network.errors import setup_error_behind
from tools.process.launch import start_detached
from tools.process.python_command import bare_python_command

_MAX_ERROR_BYTES = 300


def has_static_credentials(spec: McpServerSettings) -> bool:
    """Whether the settings have an Authorization header, or a login in the URL, which rules OAuth out."""
    has_header = any(name.lower() == "authorization" for name in spec.headers)
    return has_header or "@" in urlsplit(spec.url).netloc


def oauth_for(spec: McpServerSettings, token_folder: Path) -> oauth.UserAuth:
    """Return the SDK's object that authenticates requests with the server's stored tokens.

    Tokens are stored by URL, so another project's server of the same name never gets them.
    """
    server_settings = {}
    if spec.oauth:
        client = oauth.RegisteredClient(
            issuer=spec.oauth.issuer, client_id=spec.oauth.client_id, client_secret=spec.oauth.client_secret
        )
        server_settings[spec.url] = oauth.ServerSettings(
            client=client, redirect_uri=spec.oauth.redirect_uri, allow_fixed_redirect_uri=True
        )
    store = oauth.FileOAuthStore(token_folder, encryption_key=None)
    app = oauth.OAuthApp(
        "Talaria", store=store, server_settings=server_settings, http_client_factory=make_client
    )
    return app.auth(spec.url, user_id="local")


async def log_in(
    spec: McpServerSettings,
    token_folder: Path,
    challenge: oauth.Challenge | None,
    env: Mapping[str, str],
    show_url: Callable[[str], None],
) -> None:
    """Have the user authorize Talaria in a browser, and store the tokens. Raises ToolError."""

    async def open_url(url: str) -> None:
        show_url(url)
        _open_in_browser(url, env)

    if has_static_credentials(spec):
        raise ToolError("Its settings hold its credentials. Take those out to log in instead.")
    try:
        await oauth.authorize_in_browser(oauth_for(spec, token_folder), challenge, open_url=open_url)
    except oauth.PreRegistrationRequiredError as error:
        raise ToolError(
            f"{clip_to_line(error.issuer, 200)} does not let Talaria register itself. Register a client "
            "there, and give its issuer, client_id and redirect_uri in the server's oauth table in "
            "config.toml."
        ) from error
    except (oauth.OAuthError, ValueError) as error:
        if cause := setup_error_behind(error):
            raise ToolError(f"The login failed. {cause}") from error
        raise ToolError(f"The login failed: {clip_to_line(str(error), _MAX_ERROR_BYTES)}.") from error


async def log_out(spec: McpServerSettings, token_folder: Path) -> bool:
    """Delete the server's stored tokens, and return whether there were any. Raises ToolError."""
    try:
        auth = oauth_for(spec, token_folder)
        had_tokens = await auth.get_tokens() is not None
        await auth.delete_tokens()
    except (oauth.OAuthError, ValueError) as error:
        raise ToolError(f"The logout failed: {clip_to_line(str(error), _MAX_ERROR_BYTES)}.") from error
    return had_tokens


def _open_in_browser(url: str, env: Mapping[str, str]) -> None:
    """Open the user's browser without waiting for it.

    It is not started as Talaria's other processes are, since it must not end with Talaria or use its stdio.
    """
    command = bare_python_command("-m", "webbrowser", "-t", url)
    threading.Thread(target=start_detached, args=(command, env), daemon=True).start()
