"""Signs in to an MCP server in this machine's browser, for as long as an import takes. It needs the extra `mcp`."""

import ssl
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx2
from mcp.client import oauth

from agent_reach.connectors.base import Credential
from agent_reach.connectors.mcp.spec import McpSettings


@asynccontextmanager
async def signed_in(settings: McpSettings, scope: str) -> AsyncIterator[Credential]:
    """The token is kept in memory, and revoked afterwards where the server has a way. Raises `ValueError`."""
    assert settings.url is not None
    trust = ssl.create_default_context(cafile=settings.ca_file)
    app = oauth.OAuthApp(
        "Agent-Reach import",
        store=oauth.InMemoryOAuthStore(),
        authorization_handler=partial(oauth.authorize_in_browser, open_url=_open),
        server_settings={settings.url: oauth.ServerSettings(scopes=scope.split() or None)},
        http_client_factory=partial(httpx2.AsyncClient, verify=trust),
    )
    auth = app.auth(settings.url, user_id="importer")
    try:
        await auth.authorize()
        token = await auth.get_access_token()
    except oauth.OAuthError as error:
        is_closed = isinstance(error, oauth.PreRegistrationRequiredError)
        reason = "it lets no client register itself" if is_closed else str(error).rstrip(".")
        advice = "Name a variable that holds a valid token with --token-env."
        raise ValueError(f"The server wants a token, and signing in failed: {reason}. {advice}") from None
    try:
        yield Credential("bearer", token)
    finally:
        await auth.delete_tokens()


async def _open(url: str) -> None:
    sys.stderr.write(f"Sign in to the server in your browser, at {url}\n")
    # In a process of its own, because a browser can print on standard output, which is the catalog.
    nowhere = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "webbrowser", url]
    subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
