"""POST /hooks/<connector>. The answer is 200 only once it is stored for every subscription that wants it."""

import time
from urllib.parse import parse_qsl

from redis.exceptions import RedisError
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agent_reach.common.exact_json import Json, as_text
from agent_reach.connectors.webhook import Signature, verify
from agent_reach.replies.values import json_value, unlabelled_value
from agent_reach.runtime.web import bounded_body
from control_plane.features.registry.registry import Registry
from control_plane.features.sources.ingest import MAX_EVENT_BYTES, Ingester, Received, SourceContext
from control_plane.features.vault.sources import SecretError

_ID_HEADERS = (
    "webhook-id",
    "svix-id",
    "x-github-delivery",
    "x-gitea-delivery",
    "x-shopify-webhook-id",
    "idempotency-key",
    "x-delivery-id",
)
_ID_FIELDS = {"stripe": "id", "slack": "event_id"}


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Webhooks:
    def __init__(self, context: SourceContext, registry: Registry) -> None:
        self._context, self._registry = context, registry
        self._ingesters: dict[str, list[Ingester]] = {}  # by connector
        registry.listeners.append(self._ingesters.clear)
        self.app = Starlette(
            routes=[Route(f"/hooks/{{name}}{end}", self._handle, methods=["POST"]) for end in ("", "/")]
        )

    async def _handle(self, request: Request) -> Response:
        try:
            return await self._receive(request.path_params["name"], request)
        except _Refused as refused:
            return JSONResponse({"error": str(refused)}, refused.status)
        except (RedisError, SecretError, ClientDisconnect):
            return JSONResponse({"error": "It could not be stored. Send it again."}, 503, {"retry-after": "5"})

    async def _receive(self, name: str, request: Request) -> Response:
        body = await bounded_body(request, MAX_EVENT_BYTES)
        if body is None:
            raise _Refused(413, f"A webhook is at most {MAX_EVENT_BYTES:,} bytes.")
        ingesters = self._ingesters_of(name)
        signature: Signature = ingesters[0].catalog.connectors[name].settings.signature
        headers, secret = dict(request.headers), await self._context.vault.secret(signature.secret)
        try:
            verify(signature, secret, headers, body, time.time())
        except ValueError as error:
            raise _Refused(401, str(error)) from None
        value = _value(headers.get("content-type", "").lower(), body)
        own_id = next(filter(None, map(headers.get, _ID_HEADERS)), "")
        if signature.scheme in _ID_FIELDS and isinstance(value, dict):
            own_id = as_text(value.get(_ID_FIELDS[signature.scheme], ""))
        if signature.scheme == "slack" and isinstance(value, dict):
            if value.get("type") == "url_verification":
                return JSONResponse({"challenge": as_text(value.get("challenge", ""))})
            value.pop("token", None)  # Slack's older secret for verifying requests, which no agent should read
        results = [await ingester.store([Received(headers, value, own_id)]) for ingester in ingesters]
        if dropped := next((each.dropped for each in results if each.dropped), ""):
            raise _Refused(422, dropped)
        if signature.scheme == "slack":  # which shows a person whatever answers their slash command
            return Response()
        return JSONResponse({"stored": sum(each.new for each in results)})

    def _ingesters_of(self, name: str) -> list[Ingester]:
        version = self._registry.current
        connector = version.catalog.connectors.get(name)
        if name not in self._ingesters and connector and connector.kind == "webhook":
            using = (each for each, capability in version.catalog.capabilities.items() if capability.connector == name)
            self._ingesters[name] = [Ingester(self._context, version, each) for each in using]
        if not self._ingesters.get(name):
            raise _Refused(404, "No subscription uses a webhook connector of this name.")
        return self._ingesters[name]


def _value(content_type: str, body: bytes) -> Json:
    if "json" in content_type:
        try:
            return json_value(body)
        except ValueError as error:
            raise _Refused(400, f"The body is not JSON: {error}.") from None
    value = unlabelled_value(body)  # this reads JSON too, which curl labels as a form by default
    if "x-www-form-urlencoded" not in content_type or not isinstance(value, str):
        return value
    pairs = parse_qsl(value, keep_blank_values=True)
    if [name for name, _ in pairs] == ["payload"]:  # how GitHub and Gitea put JSON in a form
        return unlabelled_value(pairs[0][1].encode())
    fields: dict[str, list[str]] = {}
    for name, text in pairs:
        fields.setdefault(name, []).append(text)
    return {name: texts if len(texts) > 1 else texts[0] for name, texts in fields.items()}
