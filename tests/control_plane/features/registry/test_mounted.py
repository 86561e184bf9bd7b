"""Which mounted parts are applied when some have mistakes."""

import pytest

from agent_reach.catalog.documents import Document
from control_plane.features.registry.registry import Registry
from control_plane.state.bus import Bus


def part(*capabilities, **grants):
    """Defines `capabilities`, and an agent for each of `grants`."""
    query = "{kind: query, connector: api, description: Read., request: {path: /}}"
    document = {}
    document["capabilities"] = {name: Document("a.yaml", query.encode()).value for name in capabilities}
    document["agents"] = {agent: {"allow": [{"capability": c} for c in each.split()]} for agent, each in grants.items()}
    return {section: entries for section, entries in document.items() if entries}


RUNNING = {
    "api": part() | {"connectors": {"api": {"http": {"base_url": "http://127.0.0.1:1"}}}},
    "tools": part("read", "list"),
    "sales": part(sales="read list"),
    "support": part(support="read"),
}
REVOKED = {"support": part(support="")}
MISSPELT_KEY = part() | {"agents": {"sales": {"alow": []}}}

CASES = {
    "a name that does not exist": ({"sales": part(sales="raed")} | REVOKED, {"sales"}),
    "a misspelt key": ({"sales": MISSPELT_KEY} | REVOKED, {"sales"}),
    "a new part": ({"new": part(new="raed")} | REVOKED, {"new"}),
    "one mistake that hides another": ({"sales": MISSPELT_KEY, "new": part(new="raed")} | REVOKED, {"sales", "new"}),
    "a name that another part has": ({"new": part(support="read list")} | REVOKED, {"new"}),
    "removing what an unchanged part grants": ({"tools": part("read")} | REVOKED, {"tools"}),
    "removing a part that another needs": ({"tools": None} | REVOKED, {"tools"}),
    "removing what a changed part still grants": ({"tools": part("read"), "sales": part(sales="list")}, {"tools"}),
    "removing what a refused part runs with": ({"tools": part("read"), "sales": MISSPELT_KEY}, {"tools", "sales"}),
    "granting what a refused part adds": (
        {"tools": part("read", "list", "more", new="raed"), "sales": part(sales="more")} | REVOKED,
        {"tools", "sales"},
    ),
    "changes that need each other, beside a mistake": (
        {"tools": part("read", "renamed"), "sales": part(sales="renamed"), "new": part(new="raed")},
        {"new"},
    ),
    "an entry that moves, beside a removal that breaks": (
        {"api": None, "tools": part("read"), "sales": part("list", sales="read list")},
        {"api"},
    ),
    "removing a part, beside a mistake": ({"support": None, "sales": MISSPELT_KEY}, {"sales"}),
}


@pytest.fixture
async def registry(redis):
    registry = Registry(redis, Bus(redis))
    assert await registry.apply_mounted(RUNNING, keep=()) == {}
    return registry


@pytest.mark.parametrize(("changes", "at_fault"), CASES.values(), ids=CASES)
async def test_sound_parts_are_applied_and_the_others_stay_as_they_run(registry, changes, at_fault):
    def present(parts):
        return {name: document for name, document in parts.items() if document}

    refused = await registry.apply_mounted(present(RUNNING | changes), keep=())

    assert refused.keys() == at_fault and all(refused.values())
    expected = present(RUNNING | {name: document for name, document in changes.items() if name not in at_fault})
    assert registry.current.parts == expected
    assert set(registry.current.manifest.mounted) == expected.keys()


async def test_a_part_that_cannot_be_read_is_not_taken_for_removed(registry):
    readable = {name: document for name, document in (RUNNING | REVOKED).items() if name != "sales"}

    assert await registry.apply_mounted(readable, keep=["sales"]) == {}

    assert registry.current.parts == RUNNING | REVOKED
    assert "sales" in registry.current.manifest.mounted
