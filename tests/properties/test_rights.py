"""What an agent's page says that it may do, against `reach explain`, for random catalogs."""

import random

from hypothesis import given, reject
from hypothesis import strategies as st

from agent_reach.common.problems import CatalogError
from agent_reach.core.policy.pauses import Pause
from agent_reach.core.preflight.explain import Case
from agent_reach.core.preflight.rights import Rights
from agent_reach.v1.explain_pb2 import ExplainRequest
from agent_reach.validation.catalog import validate
from control_plane.features.console.view.grants import rules
from tests.properties.effort import trying

INPUT = {"type": "object", "properties": {"amount": {"type": "integer"}}}
LARGE = {"params.amount > `100`": True}
QUERIES, ACTIONS = ["shop.get", "bank.get"], ["shop.undo", "shop.pay", "bank.pay"]
PAUSES = [Pause("actions"), Pause("connector", "bank"), Pause("capability", "shop.get"), Pause("agent", "bot")]


def some_catalog(dice):
    def maybe(chance, **options):
        return options if dice.random() < chance else {}

    def guards():
        check = {"capability": dice.choice(QUERIES), "require": {"result.ok": True}, "params": {"amount": "{amount}"}}
        rule = dice.choice([{"require": {"call.kind": "query"}}, {"require": {"params.amount < `100`": True}}])
        precondition = dice.choice([check, rule]) | maybe(0.4, when=dice.choice([LARGE, {"call.kind": "action"}]))
        approval = dice.choice([True, {"when": LARGE}, {"by": "user"}])
        return maybe(0.15, approval=approval) | maybe(0.15, preconditions=[precondition])

    def capability(name, kind):
        own = {"kind": kind, "description": name, "connector": name[:4], "input": INPUT, "request": {"path": "/"}}
        own |= guards() | maybe(0.4, cost=1)
        return own | maybe(0.4 * name.endswith("pay"), undo={"capability": "shop.undo"})

    def workflow(names):
        steps = [
            {"id": f"s{place}", "capability": name, "params": {"amount": "{amount}"}, **maybe(0.3, when=LARGE)}
            for place, name in enumerate(dice.sample(names, 2))
        ]
        return {"kind": "action", "description": "Flow.", "input": INPUT, "steps": steps, **guards()}

    def grant(names):
        subject = dice.choice([{"capability": dice.choice([*names, "*", "shop.*", "*.pay"])}, {"connector": "bank"}])
        power = dice.choice([{}, {"actions": True}, {"actions": True}, maybe(0.5, read_only=True)])
        return subject | power | guards() | maybe(0.15, direct=False) | maybe(0.15, max_cost=1) | maybe(0.1, max_uses=9)

    capabilities = {name: capability(name, "query" if name in QUERIES else "action") for name in QUERIES + ACTIONS}
    for name in ("shop.flow", "outer.flow"):
        capabilities[name] = workflow(list(capabilities))
    allow = [grant(list(capabilities)) for _ in range(dice.randint(0, 4))]
    allow += [{"capability": "*", "actions": True}] * (dice.random() < 0.6)
    http = {"base_url": "http://127.0.0.1:1"}
    return {
        "connectors": {name: {"http": http, **maybe(0.2, read_only=True)} for name in ("shop", "bank")},
        "capabilities": capabilities,
        "agents": {"bot": {"allow": allow, **maybe(0.2, budget="2/day"), **maybe(0.3, after_untrusted="deny")}},
    }


@trying(60)
@given(st.integers(0, 2**32))
def test_what_an_agents_page_allows_is_what_explain_allows(seed):
    dice = random.Random(seed)
    try:
        catalog = validate(some_catalog(dice))
    except CatalogError:  # a grant's precondition whose query is not granted
        reject()
    pauses = dice.sample(PAUSES, dice.random() < 0.25)
    rights = Rights(catalog, "bot", pauses)
    shown = {name: rights.of(name) for name in rights.matched()}

    def explained(name, amount, pauses=pauses):
        request = ExplainRequest(agent="bot", run_id="clean", capability=name, params_json=f'{{"amount":{amount}}}')
        return Case(catalog, request, pauses).explain(None)

    for name in catalog.capabilities:
        access = shown[name].access if name in shown else "refused"
        small, large = explained(name, 1).code, explained(name, 500).code
        assert {"": "allowed", "APPROVAL_REQUIRED": "approval"}.get(small, "no") == (
            access if access in ("allowed", "approval") else "no"
        ), name
        if access in ("paused", "nested", "refused"):
            assert large not in ("", "APPROVAL_REQUIRED"), name
        if access == "refused":
            assert explained(name, 1, []).code not in ("", "APPROVAL_REQUIRED"), name
        if access == "allowed" and large:
            assert any(word in rule for rule in rules(shown[name].entitlement) for word in ("amount", "it calls")), name
