"""Prices and refusals, worked out from a catalog alone. tests/properties/ holds the real call to them."""

from decimal import Decimal
from pathlib import Path

import pytest

from agent_reach.catalog.documents import Document
from agent_reach.catalog.scalars import money
from agent_reach.common.failure import Failure
from agent_reach.core.limits.rules import run_budget_of
from agent_reach.core.preflight.entitlements import CatalogEntitlements
from agent_reach.core.preflight.preflight import Preflight
from agent_reach.validation.catalog import validate

TEXT = Path(__file__).parents[3].joinpath("properties/preflight.yaml").read_text().replace("${URL}", "http://shop")


def forecast(name, params, *, agent="budgeted", inherited=(), **steps):
    """Each further argument adds a workflow with these steps."""
    document = Document("catalog.yaml", TEXT.encode()).value
    capabilities = document["capabilities"]
    capabilities |= {f"flow.{key}": capabilities["flow.each"] | {"steps": each} for key, each in steps.items()}
    document["agents"]["free"] = {"allow": document["agents"]["capped"]["allow"]}
    entitlements = CatalogEntitlements(validate(document), agent)
    return Preflight(entitlements, "run", {"user": "ann"}, 0.0, inherited).of_request(name, params)


@pytest.mark.parametrize(
    ("name", "params", "cost"),
    [
        ("batched", {"ids": [1, 2, 3, 4, 5]}, "0.024"),
        ("batched", {}, "0.008"),
        ("paged", {}, "0.008"),
        ("falling", {}, "0.008"),
        ("varied", {}, "0.03"),
        ("varied", {"code": "a"}, "0.002"),
        ("varied.batched", {"code": "a", "ids": [1, 2, 3]}, "0.004"),
        ("pay.checked", {"ids": [1, 2, 3], "code": "a"}, "0.026"),
        ("flow.nested", {"next_steps": [1, 2], "ids": [1, 2, 3]}, "0.02"),
        ("flow.dependent", {"ids": [1, 2, 3], "next_steps": [1], "code": "a"}, "0.026"),
        ("flow.dependent", {"ids": [1, 2, 3], "next_steps": [1], "code": "b"}, "0.023"),
    ],
)
def test_a_price_covers_each_request_that_is_known_of(name, params, cost):
    found = forecast(name, params)
    assert (found.refusal, money(found.cost)) == (None, Decimal(cost))


@pytest.mark.parametrize(
    ("for_each", "items"),
    [
        ("params.next_steps", 2),
        ("params.next_steps[?to_string(@) != 'steps']", 2),
        ("map(&steps, params.next_steps)", 2),
        ("[params.next_steps, params.ids][]", 2),
        ("steps.first.two", 25),
        ('"st\\u0065ps".first.two', 25),
        ("params.ids || steps.first.two", 25),
        ("values(@)[2].first.two", 25),
        ("*.first.two[]", 25),
    ],
)
def test_a_list_is_counted_in_full_only_if_it_can_depend_on_a_step(for_each, items):
    steps = [{"id": "first", "capability": "hidden"}, {"id": "each", "capability": "hidden", "for_each": for_each}]
    assert forecast("flow.new", {"next_steps": [1, 2]}, new=steps).cost == 3000 * (1 + items)


def test_a_step_that_may_not_run_counts_for_its_cost_and_refuses_nothing():
    def workflow(amount, **options):
        pay = {"id": "pay", "capability": "pay", "params": {"amount": amount}, **options}
        return forecast("flow.new", {}, new=[{"id": "first", "capability": "hidden"}, pay])

    assert workflow(11).refusal.code == "BUDGET_EXCEEDED"
    assert workflow(7).approvals and workflow(7).quotas
    for amount in (7, 11):
        unsure = workflow(amount, when={"steps.first.ok": True})
        assert (unsure.refusal, unsure.cost, unsure.approvals, unsure.quotas) == (None, 11_000, [], {})


def test_a_call_for_another_agents_task_draws_on_the_senders_run_and_nobody_can_waive_that():
    found = forecast("batched", {"ids": [1, 2, 3]}, agent="asking", inherited=[run_budget_of("sender", 10_000)])
    with pytest.raises(Failure, match="The budget of the sender's run has too little left"):
        found.fit({})


def test_lists_within_lists_are_priced_without_following_every_call():
    def each(capability):
        step = {"id": "each", "capability": capability, "for_each": "params.ids", "max_items": 200}
        return [step | {"params": {"ids": "{ids}"}}]

    nested = {"a": each("flow.b"), "b": each("flow.c"), "c": each("flow.d"), "d": each("hidden")}
    found = forecast("flow.a", {"ids": list(range(200))}, agent="free", **nested)
    assert (found.refusal, found.cost) == (None, 3000 * 200**4)
