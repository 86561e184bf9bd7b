"""An agent's own `redact`.

It is added to each capability as that agent uses it. So whatever honours a capability's redaction honours the agent's:
results, errors, kept and cached results, events, and the calls that a workflow or a script makes.
"""

from msgspec.structs import astuple, replace

from agent_reach.catalog.model import Agent, Capability
from agent_reach.catalog.results import RedactSpec
from agent_reach.common.built_ins import BUILT_IN_PREFIX, GET_STATE, MESSAGES, PUT_STATE, SEND, WAIT

# These bring what another agent wrote. The other built-ins repeat what was filtered, beside ids that must stay whole.
_FROM_OTHER_AGENTS = frozenset({SEND, MESSAGES, GET_STATE, PUT_STATE, WAIT})


def as_used_by(agent: Agent, name: str, capability: Capability) -> Capability:
    if agent.redact is None or (name.startswith(BUILT_IN_PREFIX) and name not in _FROM_OTHER_AGENTS):
        return capability
    own = astuple(capability.result.redact or RedactSpec())
    both = RedactSpec(*((*hidden, *more) for hidden, more in zip(own, astuple(agent.redact), strict=True)))
    return replace(capability, result=replace(capability.result, redact=both))
