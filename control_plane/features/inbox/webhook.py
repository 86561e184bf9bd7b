"""Forwards each new notice to the operator's webhook: at least once, oldest first, unless it is closed meanwhile."""

import asyncio
import hmac
import html
import logging

import httpx
import msgspec
from redis.exceptions import RedisError

from agent_reach.common.clock import backoff, rfc3339
from control_plane.features.inbox.inbox import Inbox, Notice

IDLE_INTERVAL = 0.5
LONGEST_BACKOFF = 60.0
TIMEOUT = 10.0
_ABOUT_THIS_NOTICE = (400, 413, 422)  # sending such a notice again would only hold up the others

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, inbox: Inbox, url: str, secret: str) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError("--inbox-webhook must be an http:// or https:// URL.")
        self._inbox, self._secret = inbox, secret.encode()
        logging.getLogger("httpx").setLevel(logging.WARNING)  # httpx logs URLs, and a webhook's is a secret

    async def run(self) -> None:
        failures = 0
        async with httpx.AsyncClient(timeout=TIMEOUT) as client:
            while True:
                wait = IDLE_INTERVAL
                try:
                    while notice := await self._inbox.next_to_forward():
                        await self._send(client, notice)
                        await self._inbox.forwarded(notice.id)
                        failures = 0
                except (httpx.HTTPError, RedisError) as error:
                    cause = error.response if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
                    failures += 1
                    wait = backoff(failures, 2 * IDLE_INTERVAL, LONGEST_BACKOFF)
                    log.warning("A notice did not reach the webhook (%s). Next try in %.1f s.", cause, wait)
                await asyncio.sleep(wait)

    async def _send(self, client: httpx.AsyncClient, notice: Notice) -> None:
        # Chat services show `text`, and read <...> in it as a link or a mention.
        text = html.escape(f"{notice.kind}: {notice.message}", quote=False)
        body = msgspec.json.encode(msgspec.structs.asdict(notice) | {"time": rfc3339(notice.time), "text": text})
        headers = {"content-type": "application/json"}
        if self._secret:
            headers["x-reach-signature"] = f"sha256={hmac.digest(self._secret, body, 'sha256').hex()}"
        response = await client.post(self._url, content=body, headers=headers)
        if response.status_code in _ABOUT_THIS_NOTICE:
            log.warning("The webhook refused the notice %s with %d.", notice.id, response.status_code)
        else:
            response.raise_for_status()
