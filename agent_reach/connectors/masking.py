"""Takes credentials out of whatever an upstream echoes, for connectors whose upstream is shown them."""

from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.connectors.base import Attempt, Send
from agent_reach.connectors.echoes import Echoes, echoes_of
from agent_reach.connectors.exchange import ReportedFailure
from agent_reach.replies.reply import Reply
from agent_reach.runtime.offload import offload_if_large


def masked(send: Send) -> Send:
    async def send_and_mask(attempt: Attempt) -> Reply:
        if attempt.credential is None:
            return await send(attempt)
        echoes = echoes_of(attempt.credential, attempt.recent_credentials)
        try:
            return await _masked_reply(await send(attempt), echoes)
        except Failure as failure:
            if isinstance(failure, ReportedFailure):
                failure.quote(echoes.mask_text(failure.explanation, is_error=True))
            failure.message, failure.data = echoes.mask_text(failure.message), echoes.mask(failure.data, is_error=True)
            failure.reply = failure.reply and await _masked_reply(failure.reply, echoes)
            raise

    return send_and_mask


async def _masked_reply(reply: Reply, echoes: Echoes) -> Reply:
    body, encoded = reply.body, exact_json.encode(reply.body)
    if echoes.may_be_in(encoded):
        body = await offload_if_large(len(encoded), lambda: echoes.mask(reply.body, is_error=reply.status >= 400))
    headers = {name: value for name, value in reply.headers.items() if not echoes.is_in_lower_case(name)}
    return Reply(body, reply.status, echoes.mask(headers), reply.note)
