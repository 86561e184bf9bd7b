"""The one way in which the vault fails."""

from agent_reach.connectors.credentials import Delivery


class SecretError(ValueError):
    """Why a secret cannot be had, as a clause that holds no secret."""

    def __init__(self, reason: str, *, transient: bool = False, user_refused: bool = False) -> None:
        super().__init__(reason)
        self.delivery = Delivery(problem=reason, transient=transient, user_refused=user_refused)
