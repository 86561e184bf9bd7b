"""Names one attempt at an action, and says what settling it means.

A claim's id follows from its key, which is used again once the claim is freed. So whatever is decided about an unknown
outcome names the attempt: the claim's id, and which holder took it.
"""

from agent_reach.common.exact_json import digest

SETTLED = {
    True: "Recorded as done. If the agent retries within an hour, it is told so and nothing is sent. "
    "A further identical call can run as a new action.",
    False: "Recorded as not done. The agent may try it again.",
}


def attempt_of(claim_id: str, token: str) -> str:
    return f"{claim_id}.{digest(token)[:8]}"


def claim_of(attempt: str) -> str:
    return attempt.partition(".")[0]
