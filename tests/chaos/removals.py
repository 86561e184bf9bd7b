"""Protections that can be patched out of a sidecar, each with the promise that the checker must then find broken."""

import json
from unittest import mock

from agent_reach.common.failure import unavailable


def _no_stage(self, plan, inner):
    return inner


def _same_for_all_users(call):
    return call.plan.standing, json.dumps(call.params)


def _loads_as_floats(text):
    return json.loads(text or "{}")


def _refuse_when_offline(link, *, connected, trouble):
    link.connected, link.trouble = connected, None if connected else lambda: unavailable("Offline.")


REMOVALS = {
    "constraints": (1, "agent_reach.core.policy.values.ValuePolicy.check", lambda *_: None),
    "permits": (2, "sidecar.features.limits.permits.Permits.stage", _no_stage),
    "claims": (3, "sidecar.features.actions.claims._is_claimed", lambda plan: False),
    "withdrawal": (3, "sidecar.pipeline.call.Call.check_wanted", lambda call: None),
    "deadline": (4, "sidecar.pipeline.call.Call.deadline", property(lambda call: call.started + 10, lambda *_: None)),
    "invalidation": (5, "agent_reach.core.resilience.cache.Marks.is_fresh", lambda *_: True),
    "exact numbers": (5, "sidecar.api.service.parse_params", _loads_as_floats),
    "masking": (6, "agent_reach.connectors.echoes.Echoes.may_be_in", lambda *_: False),
    "escaping": (7, "agent_reach.connectors.http.styles._needs_no_escape", lambda text: text.isprintable()),
    "cache scope": (8, "sidecar.features.cache.stages.key_of", _same_for_all_users),
    "ref scope": (8, "sidecar.features.results.refs.scoped", lambda ref, context: ref.zfill(32)),
    "offline serving": (9, "sidecar.link.link.Link._update", _refuse_when_offline),
}


def remove(name):
    _, target, replacement = REMOVALS[name]
    mock.patch(target, replacement).start()
