"""A stored part with a mistake that the release which stored it did not look for."""

from copy import deepcopy
from unittest.mock import patch

import pytest

from agent_reach.common.problems import CatalogError
from agent_reach.validation import catalog as validation
from agent_reach.validation.providers import entries_of, part_of
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus


def part(name, path="/", **more):
    query = {"kind": "query", "connector": name, "description": "Read.", "request": {"path": path}, **more}
    return {"connectors": {name: {"http": {"base_url": "http://127.0.0.1:1"}}}, "capabilities": {f"{name}.get": query}}


FAULTY = part("a", "/{typo}")


@pytest.fixture
def upgraded(redis):
    async def start(store):
        with patch.object(validation, "_CHECKS", []):
            await store(Registry(redis, Bus(redis)))
        registry = Registry(redis, Bus(redis))
        await registry.refresh()
        return registry

    return start


async def test_a_fault_is_served_and_named_and_refuses_only_a_change_to_its_own_part(upgraded):
    registry = await upgraded(lambda old: old.apply("a", FAULTY, "admin"))

    assert "a.get" in registry.current.catalog.capabilities
    assert (await registry.apply("a", FAULTY | {"agents": {}}, "--catalog")).number == 1
    assert (await registry.apply("b", part("b"), "admin")).number == 2
    (named,) = await registry.faults()
    assert "part a " in named and "capabilities.a.get.request.path: {typo} is not a parameter" in named
    for name, document in (("a", part("a", "/{typo}", owner="us")), ("b", part("b", "/{typo}"))):
        with pytest.raises(CatalogError) as refused:
            await registry.apply(name, document, "admin")
        assert [problem.place[1] for problem in refused.value.problems] == [f"{name}.get"]


async def test_a_part_with_a_fault_cannot_be_broken_further_by_another(upgraded):
    async def store(old):
        await old.apply("b", part("b"), "admin")
        await old.apply("a", FAULTY | {"agents": {"a": {"allow": [{"capability": "b.get"}, {"capability": "z"}]}}}, "")

    registry = await upgraded(store)

    await registry.apply("c", part("c"), "admin")  # which changes the names that are suggested for z
    with pytest.raises(CatalogError) as refused:
        await registry.apply("b", {}, "admin")
    assert [problem.place for problem in refused.value.problems] == [("agents", "a", "allow", 0, "capability")]


async def test_an_entry_that_cannot_be_read_does_not_switch_off_the_checks_of_other_parts(redis):
    registry, unreadable = Registry(redis, Bus(redis)), deepcopy(FAULTY)
    unreadable["capabilities"]["a.get"]["of_a_later_release"] = True
    await registry._commit(b"", registry.current.with_parts({"a": unreadable}, (), "admin", "applied a"), ["a"])

    with pytest.raises(CatalogError, match="typo"):
        await registry.apply("b", part("b", "/{typo}"), "admin")
    assert (await registry.apply("b", part("b"), "admin")).number == 2


async def test_a_provider_registers_again_what_is_stored_and_nothing_new_with_that_fault(upgraded):
    declared = {"p.get": {"kind": "query", "description": "Read.", "approval": {"reason": "For {context.user}"}}}
    with patch.object(validation, "_CHECKS", []):
        stored = entries_of("p", ["p.*"], declared, {})
    registry = await upgraded(lambda old: old.apply("provider:p", part_of("p", stored), "agent p"))

    more = entries_of("p", ["p.*"], declared | {"p.new": {"kind": "query", "description": "Read."}}, stored)

    assert (await registry.apply("provider:p", part_of("p", more), "agent p")).number == 2
    with pytest.raises(CatalogError, match="not filled in"):
        entries_of("p", ["p.*"], {"p.copy": declared["p.get"]}, stored)


async def test_an_empty_section_is_not_stored_for_an_older_replica_to_refuse(redis):
    registry = Registry(redis, Bus(redis))
    assert (await registry.apply("a", part("a") | {"agents": {}}, "admin")).proposed.parts == {"a": part("a")}


async def test_a_rollback_restores_a_part_with_its_fault(upgraded):
    registry = await upgraded(lambda old: old.apply("a", FAULTY, "admin"))
    await registry.apply("a", part("a"), "admin")
    assert await registry.faults() == []

    await registry.rollback(0, "admin")

    assert registry.current.parts == {"a": FAULTY} and await registry.faults()


async def test_a_mounted_part_keeps_its_fault_until_it_is_edited_and_may_go_back_to_it(upgraded):
    registry = await upgraded(lambda old: old.apply_mounted({"a": FAULTY}, keep=()))

    assert await registry.apply_mounted({"a": FAULTY, "b": part("b")}, keep=()) == {}
    assert (await registry.apply_mounted({"a": part("a", "/{typo}", owner="us")}, keep=())).keys() == {"a"}
    assert await registry.apply_mounted({"a": part("a")}, keep=()) == {}
    assert await registry.apply_mounted({"a": FAULTY}, keep=()) == {}
    assert registry.current.parts == {"a": FAULTY}
