"""Server-sent events, resumed by Last-Event-ID."""

import httpx

from agent_reach.catalog.spec import parse
from agent_reach.common.exact_json import digest
from agent_reach.connectors.exchange import CredentialRefusedError
from agent_reach.connectors.http.fields import Headers
from agent_reach.connectors.http.self_signed import tls_context
from agent_reach.connectors.http.signing import signer_for
from agent_reach.connectors.http.spec import HttpSettings
from agent_reach.connectors.http.sse import EventStream, ServerEvent, ServerSentEvents
from agent_reach.connectors.http.urls import UrlTemplate, parse_url
from agent_reach.runtime.proxies import proxy_for
from control_plane.features.sources.ingest import MAX_EVENT_BYTES, Received, Source

TIMEOUT = httpx.Timeout(10, read=300)  # a connection that is silent for so long may be dead


async def listen(source: Source) -> None:
    settings: HttpSettings = source.settings
    request = parse(ServerSentEvents, source.ingester.capability.request).http
    fixed = {name.lower(): str(value) for name, value in settings.headers.items()}
    headers = Headers(fixed, request).render({}) | {"accept": "text/event-stream", "accept-encoding": "identity"}
    url = UrlTemplate(parse_url(settings.base_url), request).render({})
    if source.credential:
        url = signer_for(source.credential).sign(url, headers)
    if source.position:
        headers["last-event-id"] = source.position
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    proxy = proxy_for(settings.base_url, settings.proxy)
    client = httpx.AsyncClient(verify=tls_context(settings.tls), proxy=proxy, timeout=TIMEOUT, trust_env=False)
    try:
        async with client, client.stream("GET", url, headers=encoded) as reply:
            await _read(source, reply)
    except httpx.HTTPError as error:  # its text may quote the URL, and so a credential
        raise ConnectionError(f"the connection failed ({type(error).__name__})") from None


async def _read(source: Source, reply: httpx.Response) -> None:
    if reply.status_code in (401, 403):
        raise CredentialRefusedError
    if reply.status_code != 200:
        raise ConnectionError(f"it answered {reply.status_code}")
    if not reply.headers.get("content-type", "").lower().startswith("text/event-stream"):
        raise ConnectionError("its answer is not text/event-stream")
    if not source.position:
        await source.opened_without_resuming()
    stream, source.working = EventStream(source.position, MAX_EVENT_BYTES), True
    async for chunk in reply.aiter_bytes():
        events, source.retry = stream.feed(chunk), stream.retry
        if events or stream.last_id != source.position:
            await source.store([_received(event) for event in events], stream.last_id)


def _received(event: ServerEvent) -> Received:
    # The id includes the content, because many servers count from 1 again when they restart.
    own_id = event.id and digest([event.id, event.type, event.data])
    return Received.of_bytes({"event": event.type, "id": event.id}, event.data, own_id)
