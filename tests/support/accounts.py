"""An authorization server that fails on request, a stack that serves the portal, and a browser that needs no screen."""

import asyncio
import base64
import hashlib
import secrets
import ssl
import threading
import time
from urllib.parse import urlencode

import httpx
from aiohttp import web

from tests.support.issuer import Issuer
from tests.support.processes import PATIENCE, free_port
from tests.support.stack import Stack

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the usual authorities takes longer than a sign-in


class PortalStack(Stack):
    """Every replica gives out links to the first one's portal."""

    portal = None

    def start_control_plane(self, *options):
        address = f"127.0.0.1:{free_port()}"
        self.portal = self.portal or f"http://{address}"
        return super().start_control_plane("--portal-listen", address, "--portal-url", self.portal, *options)


class Browser(httpx.Client):
    """`person` is signed in at every authorization server, and consents to everything."""

    def __init__(self, person):
        super().__init__(headers={"x-person": person}, follow_redirects=True, timeout=PATIENCE, verify=_NO_TLS)

    def submit(self, url, follow_redirects=True, **form):
        return self.post(url, data=form, headers={"sec-fetch-site": "same-origin"}, follow_redirects=follow_redirects)

    def connect(self, link):
        self.get(link).raise_for_status()
        return self.submit(link, answer="continue")


class Provider:
    """Signs people in, and grants their accounts at /api. A refresh token that is used twice ends its grant."""

    def __init__(self, upstream, lifetime=3600):
        self.url, self.lifetime, self.issuer = upstream.url, lifetime, Issuer(upstream)
        self.secrets, self.reused, self.renewals = [], [], []  # every token; and whose were reused, or renewed
        self.fault = None  # given the request for a renewal, it may answer in the server's place
        self.answering = threading.Event()  # while it is clear, renewals are made and not answered
        self.answering.set()
        self._codes, self._access, self._refresh, self._spent = {}, {}, {}, {}
        issuer = self.issuer.url
        metadata = {
            "issuer": issuer,
            "jwks_uri": f"{issuer}/keys",
            "code_challenge_methods_supported": ["S256"],
            **{f"{name}_endpoint": f"{self.url}/oauth/{name}" for name in ("authorization", "token", "revocation")},
        }
        upstream.on("/issuer/.well-known", metadata)
        upstream.on("/oauth/authorization", self._authorize)
        upstream.on("/oauth/token", self._token)
        upstream.on("/oauth/revocation", self._revocation)
        upstream.on("/api", self._api)

    def credential(self, **more):
        urls = {"authorize_url": "authorization", "token_url": "token", "revoke_url": "revocation"}
        endpoints = {key: f"{self.url}/oauth/{name}" for key, name in urls.items()}
        return {"oauth2": {"grant": "authorization_code", "client_id": "reach", **endpoints, **more}}

    def has_grant(self, person):
        return person in self._refresh.values()

    def expire(self, person):
        self._access = {token: held for token, held in self._access.items() if held[0] != person}

    def revoke(self, person):
        self.expire(person)
        self._refresh = {token: holder for token, holder in self._refresh.items() if holder != person}

    def _authorize(self, request):
        query, code = request.query, secrets.token_hex(16)
        self._codes[code] = request.headers["x-person"], query
        answer = {"error": request.headers["x-error"]} if "x-error" in request.headers else {"code": code}
        location = f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}"
        return web.Response(status=302, headers={"location": location})

    async def _token(self, request):
        form = await request.post()
        if form["grant_type"] == "refresh_token":
            return (self.fault and self.fault(request)) or await self._renew(form["refresh_token"])
        person, asked = self._codes.pop(form["code"])
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if (asked["code_challenge"], asked["redirect_uri"]) != (challenge.rstrip("="), form["redirect_uri"]):
            return web.json_response({"error": "invalid_grant"}, status=400)
        if "nonce" in asked:
            id_token = self.issuer.token(person, aud=asked["client_id"], nonce=asked["nonce"])
            return {"access_token": "unused", "id_token": id_token}
        return self._issue(person)

    async def _renew(self, token):
        if token in self._spent:
            self.reused.append(self._spent[token])
            self.revoke(self._spent[token])
        if token not in self._refresh:
            return web.json_response({"error": "invalid_grant"}, status=400)
        person = self._spent[token] = self._refresh.pop(token)
        issued = self._issue(person)
        self.renewals.append(person)
        while not self.answering.is_set():
            await asyncio.sleep(0.01)
        return issued

    def _issue(self, person):
        access, refresh = (f"{kind}-{secrets.token_hex(16)}" for kind in ("access", "refresh"))
        self.secrets += (access, refresh)
        self._access[access], self._refresh[refresh] = (person, time.time() + self.lifetime), person
        return {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime, "token_type": "Bearer"}

    async def _revocation(self, request):
        self.revoke(self._refresh.get((await request.post())["token"]))
        return {}

    def _api(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        person, expires = self._access.get(token, ("", 0))
        return {"user": person, "echo": token} if time.time() < expires else web.Response(status=401)


def catalog_of(provider, **credentials):
    """For each credential: a connector, the query NAME.me and the action NAME.act. `support` has verified users."""
    capabilities = {
        f"{name}.{verb}": {
            "kind": kind,
            "description": "A call.",
            "connector": name,
            "request": {"method": method, "path": "/api"},
        }
        for name in credentials
        for verb, kind, method in (("me", "query", "GET"), ("act", "action", "POST"))
    }
    allow = [{"capability": "*", "actions": True}]
    return {
        "identity_providers": {"company": provider.issuer.provider},
        "credentials": credentials,
        "connectors": {name: {"http": {"base_url": provider.url}, "credential": name} for name in credentials},
        "capabilities": capabilities,
        "agents": {"support": {"identity_provider": "company", "allow": allow}, "plain": {"allow": allow}},
    }
