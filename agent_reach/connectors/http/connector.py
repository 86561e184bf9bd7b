"""The HTTP connector.

- A credential goes only to the origin of `base_url`, and a request only there or to one of `other_origins`.
- An action is sent once. A redirect repeats it only if its capability says that this is safe.
- Once an action has been redirected, no later failure is reported as "nothing happened".
"""

import time

import msgspec

from agent_reach.catalog.model import Capability
from agent_reach.common.failure import Failure
from agent_reach.common.problems import mistake
from agent_reach.connectors.base import Attempt, Connector, Send
from agent_reach.connectors.http import soap
from agent_reach.connectors.http.bodies import compile_body, with_secret
from agent_reach.connectors.http.client import HttpClient, NeverSentError, NoReplyError, Received
from agent_reach.connectors.http.fields import Headers, check_header, check_headers, header_value
from agent_reach.connectors.http.graphql import GraphqlReplies, check_operation
from agent_reach.connectors.http.links import Links
from agent_reach.connectors.http.replies import ReplyHeaders, ReplyReader
from agent_reach.connectors.http.signing import Signer, repeated, signer_for
from agent_reach.connectors.http.spec import HttpRequest, HttpSettings, Tls
from agent_reach.connectors.http.urls import UrlTemplate, parse_url
from agent_reach.replies.reply import Reply
from agent_reach.runtime.memory import UNCOUNTED_BYTES
from agent_reach.runtime.offload import offload_if_large

MAX_REDIRECTS = 5

_REDIRECTS = frozenset({301, 302, 303, 307, 308})


class HttpConnector(Connector[HttpSettings, HttpRequest]):
    Settings = HttpSettings
    Request = HttpRequest
    verbatim = frozenset({"graphql"})

    def __init__(self, name: str, settings: HttpSettings) -> None:
        super().__init__(name, settings)
        self.base = parse_url(settings.base_url, "base_url")
        if settings.proxy:
            parse_url(settings.proxy, "proxy")
        self.other_origins = [parse_url(each, "other_origins") for each in settings.other_origins]
        if any(each.path != "/" for each in self.other_origins):
            raise mistake("An origin has no path. Write one such as https://cdn.example.com.", "other_origins")
        check_headers(settings.headers)
        self.headers = {header.lower(): str(value) for header, value in settings.headers.items()}
        self.client = HttpClient(settings)
        self.anonymous_client = HttpClient(msgspec.structs.replace(settings, tls=Tls(settings.tls.ca_file)))

    def prepare(self, capability: Capability, request: HttpRequest) -> Send:
        send = _Operation(self, capability, request).send
        if request.graphql is None:
            return send
        check_operation(capability, request)
        replies = GraphqlReplies(self.name, capability)

        async def send_graphql(attempt: Attempt) -> Reply:
            return replies.checked(await send(attempt))

        return send_graphql

    async def close(self) -> None:
        await self.client.close()
        await self.anonymous_client.close()


class _Outgoing(msgspec.Struct):
    """A request before its credential is added."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None


class _Operation:
    def __init__(self, connector: HttpConnector, capability: Capability, request: HttpRequest) -> None:
        self._connector = connector
        self._method = (request.method or ("POST" if request.soap or request.graphql else "GET")).upper()
        self._only_reads = self._method in ("GET", "HEAD") and not (capability.is_action or request.body_kind)
        if request.links and not self._only_reads:
            raise mistake("Links are for a query that sends a GET with no body.", "links")
        self._links = Links(connector.base, connector.other_origins, request.links)
        self._url = UrlTemplate(connector.base, request, self._links)
        self._headers = Headers(connector.headers | (soap.headers(request.soap) if request.soap else {}), request)
        self._body = compile_body(request, connector.headers, capability.parameters)
        self._secret_in = request.secret_in
        if request.secret_in and request.secret_in.header:
            check_header(request.secret_in.header, "", "secret_in", "header")
        status_decides = capability.response.success_when is None and request.graphql is None
        self._reader = ReplyReader(connector.name, connector.settings.max_reply_bytes, request, status_decides)
        self._is_action = capability.is_action
        self._key_header = (capability.idempotency_header or "").lower()
        self._repeatable = not self._is_action or bool(self._key_header) or capability.idempotent

    async def send(self, attempt: Attempt) -> Reply:
        if self._secret_in and (credential := attempt.credential):
            scope = with_secret(attempt.scope, credential.secret)
            attempt = msgspec.structs.replace(attempt, scope=scope, credential=repeated(credential, self._secret_in))
        outgoing = self._render(attempt)
        signer = signer_for(attempt.credential, attempt.recent_credentials) if attempt.credential else None
        deadline = time.monotonic() + attempt.timeout
        received = await self._exchange(outgoing, signer, attempt.timeout)
        if received.status in _REDIRECTS:
            return await self._follow(outgoing, received, signer, deadline, attempt)
        return await self._read(received, signer)

    async def _read(self, received: Received, signer: Signer | None) -> Reply:
        if len(received.data) <= UNCOUNTED_BYTES:
            return self._reader.read(received, signer)
        await self._reader.reserve(received)
        return await offload_if_large(len(received.data), lambda: self._reader.read(received, signer))

    def _render(self, attempt: Attempt) -> _Outgoing:
        scope = attempt.scope
        headers = self._headers.render(scope)
        outgoing = _Outgoing(self._method, self._url.render(scope, attempt.link), headers)
        if self._body and (body := self._body(scope)):
            headers["content-type"], outgoing.body = body
        elif self._method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = "0"  # some servers answer 411 without it
        if attempt.traceparent:
            headers["traceparent"] = header_value("traceparent", attempt.traceparent)
        if self._key_header and attempt.idempotency_key:
            headers[self._key_header] = header_value("idempotency_key", attempt.idempotency_key)
        return outgoing

    async def _exchange(self, outgoing: _Outgoing, signer: Signer | None, timeout: float) -> Received:
        url, headers, client = outgoing.url, outgoing.headers, self._connector.client
        if self._links.is_elsewhere(url):
            headers, client = {}, self._connector.anonymous_client
        elif signer:
            url = signer.sign(url, headers := headers.copy())
        try:
            return await client.exchange(
                outgoing.method,
                url,
                headers,
                outgoing.body,
                timeout,
                effect_of_success=self._reader.effect,
                fresh=self._is_action,
            )
        except NeverSentError as error:
            raise self._connector.unreachable(str(error)) from None
        except NoReplyError as error:
            raise self._connector.interrupted(str(error)) from None

    async def _follow(
        self, outgoing: _Outgoing, first: Received, signer: Signer | None, deadline: float, attempt: Attempt
    ) -> Reply:
        def stop(reason: str) -> Reply:
            return Reply(
                f"The redirect was not followed to its end: {reason}", first.status, ReplyHeaders(first, signer)
            )

        received = first
        for _ in range(MAX_REDIRECTS):
            location = received.header("location")
            if not location or not (url := self._links.redirected(outgoing.url, location, only_reads=self._only_reads)):
                return stop("it does not lead to the connector's origin, or to a place that the catalog names")
            if attempt.grants_link and not self._links.is_granted(url, attempt.grants_link):
                return stop("this agent's grant does not allow the link that it leads to")
            if not (redirected := self._redirected(outgoing, received.status, url)):
                return stop("that would send the action again")
            outgoing = redirected
            try:
                received = await self._exchange(outgoing, signer, deadline - time.monotonic())
            except Failure as failure:
                if not self._is_action:
                    raise
                return stop(failure.message)
            if received.status not in _REDIRECTS:
                if self._is_action and received.status >= 300 and outgoing.method != self._method:
                    return stop(f"its target answered {received.status}")
                return await self._read(received, signer)
        return stop(f"there were more than {MAX_REDIRECTS} in a row")

    def _redirected(self, outgoing: _Outgoing, status: int, url: str) -> _Outgoing | None:
        """The request that a redirect asks for, if it is safe to send."""
        see_other = status == 303 or (status == 302 and outgoing.method == "POST" and not self._is_action)
        if see_other and outgoing.method not in ("GET", "HEAD"):
            headers = {name: value for name, value in outgoing.headers.items() if not name.startswith("content-")}
            return _Outgoing("GET", url, headers)
        if self._repeatable or outgoing.method != self._method:
            return _Outgoing(outgoing.method, url, outgoing.headers, outgoing.body)
        return None
