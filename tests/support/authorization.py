"""A real OAuth2 server, and an upstream's handler that asks it about every token."""

from pathlib import Path
from urllib.parse import quote_plus

import httpx
from aiohttp import ClientSession, web

from tests.support.processes import PATIENCE, Process, free_port
from tests.support.tools import tool, tool_folder

CLIENT_SECRET = "client secret: 50%+/planted&more"


class AuthorizationServer(Process):
    def __init__(self, folder, lifetime):
        port = free_port()
        script = Path(__file__).with_name("authorization_server.mjs")
        command = [tool("node"), script, tool_folder("oidc"), port, CLIENT_SECRET, lifetime]
        super().__init__(command, folder / f"oidc-{port}.log", port)
        self.url = f"http://{self.address}"
        self._client = httpx.Client(base_url=self.url, auth=("reach", quote_plus(CLIENT_SECRET)), timeout=PATIENCE)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self._client.close()
        self.kill()

    def credential(self, grant, **more):
        """A catalog's entry. The control plane needs CLIENT_SECRET in its environment."""
        client = {"token_url": f"{self.url}/token", "client_id": "reach", "client_secret": {"env": "CLIENT_SECRET"}}
        return {"oauth2": {"grant": grant, **client, **more}}

    def sign_in(self, user):
        return self._client.get(f"/sign-in/{user}").json()

    def id_token(self, user, *, client="reach", lifetime=3600):
        """A new one, from the token endpoint, with `client` as its audience."""
        refresh_token = self._client.get(f"/sign-in/{user}/{client}").json()["refresh_token"]
        form, auth = (
            {"grant_type": "refresh_token", "refresh_token": refresh_token},
            (client, quote_plus(CLIENT_SECRET)),
        )
        reply = self._client.post("/token", data=form, auth=auth, headers={"id-token-lifetime": str(lifetime)})
        return reply.json()["id_token"]

    def revoke(self, token):
        self._client.post("/token/revocation", data={"token": token}).raise_for_status()

    def issued(self, grant=""):
        return [reply for reply in self._client.get("/history").json()["issued"] if reply["grant"].endswith(grant)]

    def refused(self):
        return self._client.get("/history").json()["refused"]

    async def protect(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        form = {"token": token, "client_id": "reach", "client_secret": CLIENT_SECRET}
        async with ClientSession() as session, session.post(f"{self.url}/token/introspection", data=form) as reply:
            facts = await reply.json()
        if facts.get("active"):
            return web.json_response({"user": facts.get("sub", "the client")})
        return web.json_response({"error": f"{token} is not valid"}, status=401)


def catalog_of(url, credentials, **capability):
    """For each credential: a connector, the query NAME.get and the action NAME.put, all granted to `support`."""
    capabilities = {
        f"{name}.{verb}": {
            "kind": kind,
            "description": "A call.",
            "connector": name,
            "request": {"method": verb.upper(), "path": f"/{name}"},
            **(capability if kind == "query" else {}),
        }
        for name in credentials
        for verb, kind in (("get", "query"), ("put", "action"))
    }
    return {
        "credentials": credentials,
        "connectors": {name: {"http": {"base_url": url}, "credential": name} for name in credentials},
        "capabilities": capabilities,
        "agents": {"support": {"allow": [{"capability": "*", "actions": True}]}},
    }
