"""An MCP server that is its own authorization server, on the official SDK: `python -m` this, with a port.

The header `x-person` says who consents. The tool `forget` ends the caller's access token, or all of their tokens.
"""

import secrets
import sys
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.responses import RedirectResponse


class Authorizations:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code, asked = secrets.token_hex(16), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **asked
        )
        return construct_redirect_uri("/consent", code=code, state=params.state)

    async def consent(self, request):
        code = self.codes[request.query_params["code"]]
        code.subject = request.headers["x-person"]
        return RedirectResponse(construct_redirect_uri(str(code.redirect_uri), **request.query_params))

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=None):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        facts = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


def application(url):
    authorizations = Authorizations()
    settings = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        validate_token_resource=True,
        client_registration_options={"enabled": True},
    )
    server = MCPServer("tracker", log_level="CRITICAL", auth=settings, auth_server_provider=authorizations)
    server.custom_route("/consent", ["GET"])(authorizations.consent)

    @server.tool()
    async def whoami() -> str:
        return get_access_token().subject

    @server.tool()
    async def forget(refresh_token_too: bool = False) -> None:
        person = get_access_token().subject
        for tokens in (authorizations.access, *([authorizations.refresh] if refresh_token_too else [])):
            for token in [token for token, facts in tokens.items() if facts.subject == person]:
                del tokens[token]

    return server.streamable_http_app()


if __name__ == "__main__":
    port = int(sys.argv[1])
    uvicorn.run(application(f"http://127.0.0.1:{port}"), host="127.0.0.1", port=port, log_level="critical")
