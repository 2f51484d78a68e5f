"""OAuth. A connection uses and refreshes stored tokens, but only `log_in` ever opens a browser."""

import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from mcp.client import oauth

from tools.base.errors import ToolError
from tools.mcp.names import one_line
from tools.mcp.settings import McpServerSettings
from tools.network.client import make_client
from tools.network.errors import setup_error_behind


def has_own_key(spec: McpServerSettings) -> bool:
    return "authorization" in map(str.lower, spec.headers) or "@" in urlsplit(spec.url).netloc


def login_of(spec: McpServerSettings, tokens: Path) -> oauth.UserAuth:
    """Tokens are kept by address, so another project's server of the same name never gets them."""
    settings = {}
    if own := spec.oauth:
        client = oauth.RegisteredClient(
            issuer=own.issuer, client_id=own.client_id, client_secret=own.client_secret
        )
        settings[spec.url] = oauth.ServerSettings(
            client=client, redirect_uri=own.redirect_uri, allow_fixed_redirect_uri=True
        )
    store = oauth.FileOAuthStore(tokens, encryption_key=None)
    app = oauth.OAuthApp("Talaria", store=store, server_settings=settings, http_client_factory=make_client)
    return app.auth(spec.url, user_id="local")


async def log_in(
    spec: McpServerSettings,
    tokens: Path,
    challenge: oauth.Challenge | None,
    env: Mapping[str, str],
    show: Callable[[str], None],
) -> None:
    """`show` is given the address to visit. Raises ToolError."""

    async def open_url(url: str) -> None:
        show(url)
        # The browser is the user's: it must neither end with Talaria nor use its stdio.
        nowhere, argv = subprocess.DEVNULL, [sys.executable, "-I", "-m", "webbrowser", "-t", url]
        run = partial(subprocess.run, argv, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=env)
        threading.Thread(target=lambda: run(start_new_session=True), daemon=True).start()

    if has_own_key(spec):
        raise ToolError("Its settings hold its credentials. Take those out to log in instead.")
    try:
        await oauth.authorize_in_browser(login_of(spec, tokens), challenge, open_url=open_url)
    except oauth.PreRegistrationRequiredError as error:
        raise ToolError(
            f"{one_line(error.issuer, 200)} does not let Talaria register itself. Register a client there, "
            "and give its issuer, client_id and redirect_uri in the server's oauth table in config.toml."
        ) from error
    except (oauth.OAuthError, ValueError) as error:
        if cause := setup_error_behind(error):
            raise ToolError(f"The login failed. {cause}") from error
        raise ToolError(f"The login failed: {one_line(str(error), 300)}.") from error


async def log_out(spec: McpServerSettings, tokens: Path) -> bool:
    """Whether there was a login. Raises ToolError."""
    try:
        login = login_of(spec, tokens)
        had_tokens = await login.get_tokens() is not None
        await login.delete_tokens()
    except (oauth.OAuthError, ValueError) as error:
        raise ToolError(f"The logout failed: {one_line(str(error), 300)}.") from error
    return had_tokens
