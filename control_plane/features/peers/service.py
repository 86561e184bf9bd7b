"""The `Peers` service."""

from collections.abc import Awaitable
from decimal import Decimal

import msgspec

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.failure import Failure, unavailable
from agent_reach.common.providers import denial
from agent_reach.runtime.tokens import Identity, Role
from agent_reach.v1 import peers_pb2 as pb
from agent_reach.v1.provide_pb2 import Answer
from control_plane.features.peers.mail import Envelope, Mail
from control_plane.features.peers.shared_state import SharedState
from control_plane.features.tasks.service import LONGEST_WAIT
from control_plane.state.redis import NoRoomError
from control_plane.state.rpc import Refusal, allow

_envelopes = msgspec.json.Decoder(Envelope, float_hook=Decimal)


class PeersService:
    def __init__(self, mail: Mail, state: SharedState) -> None:
        self._mail, self._state = mail, state

    @allow(Role.AGENT)
    async def send(self, letter: pb.Letter, caller: Identity) -> Answer:
        async def stamp_and_send() -> JsonObject:
            envelope = _envelopes.decode(letter.envelope_json)
            envelope.id, envelope.sender = letter.id, caller.name
            return await self._mail.send(envelope)

        return await _answered(stamp_and_send())

    @allow(Role.AGENT)
    async def await_response(self, request: pb.ResponseWait, caller: Identity) -> Answer:
        wait = min(request.wait_ms / 1000, LONGEST_WAIT)
        try:
            response = await self._mail.response(request.id, caller.name, request.context, wait)
        except Failure as failure:
            return denial(failure)
        return Answer(
            kind=Answer.KIND_RESULT if response else Answer.KIND_RUNNING, data_json=(response or b"").decode()
        )

    @allow(Role.AGENT)
    async def get_state(self, entry: pb.StateEntry, caller: Identity) -> Answer:
        return await _answered(self._state.get(entry, caller.name))

    @allow(Role.AGENT)
    async def put_state(self, entry: pb.StateEntry, caller: Identity) -> Answer:
        return await _answered(self._state.put(entry, caller.name))


async def _answered(work: Awaitable[JsonObject]) -> Answer:
    try:
        return Answer(kind=Answer.KIND_RESULT, data_json=exact_json.dumps(await work))
    except Failure as failure:
        return denial(failure)
    except NoRoomError as error:
        return denial(unavailable(str(error)))
    except ValueError as error:
        raise Refusal(f"The request is malformed: {error}") from None
