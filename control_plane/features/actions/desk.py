"""What an operator can see of actions and decide about them, from any interface."""

import grpc

from control_plane.features.actions.claims import Claims, Effect, Held
from control_plane.features.actions.entries import Entry
from control_plane.state.rpc import Refusal
from control_plane.state.seal import Seal

MAX_NOTE_LENGTH = 1000
NOT_APPLIED = "NOT_APPLIED"  # the code in the audit record of an action that turned out to have had no effect


class ActionDesk:
    def __init__(self, claims: Claims, seal: Seal) -> None:
        self._claims, self._seal = claims, seal

    async def unsettled(self) -> list[Held]:
        return await self._claims.unsettled()

    async def writes_lost(self) -> bool:
        return (await self._claims.write([])).writes_lost or bool(await self._claims.reporters())

    async def acknowledge_loss(self) -> bool:
        """Whether a loss was waiting."""
        return await self._claims.forgive_loss()

    async def find(self, action_id: str) -> Held:
        for held in await self._claims.read(action_id):
            return held
        raise Refusal(f"No action has the id {action_id!r}. It may have been settled.", grpc.StatusCode.NOT_FOUND)

    async def settle(self, held: Held, *, applied: bool, by: str, note: str = "", outcome: bytes = b"") -> None:
        """Settles an unknown outcome. Raises `Refusal` if it is not, or no longer, unknown."""
        if held.state != "unknown":
            message = f"The action {held.id} is {held.state}, and only an unknown outcome can be settled."
            raise Refusal(message, grpc.StatusCode.FAILED_PRECONDITION)
        status, code = ("STATUS_OK", "") if applied else ("STATUS_ERROR", NOT_APPLIED)
        call, note = Entry.decode(held.sealed_entry, self._seal), note[:MAX_NOTE_LENGTH]
        entry = call.sequel(status, code, settled_by=by, note=note).encode(self._seal) if call else b""
        effect: Effect = "applied" if applied else "none"
        written = await self._claims.write([held.settlement(effect, entry, self._seal.close(outcome))])
        if not written.verdicts[0][0]:
            raise Refusal(f"The action {held.id} has just been settled.", grpc.StatusCode.FAILED_PRECONDITION)
