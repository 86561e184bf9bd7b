import pytest

from agent_reach.catalog.model import SECTIONS
from agent_reach.common.problems import CatalogError
from agent_reach.core.policy.grants import slice_for
from agent_reach.runtime.tokens import Team
from agent_reach.validation.catalog import validate
from agent_reach.validation.teams import confine

INPUT = {"type": "object", "properties": {"id": {}}}
PLAIN = {"kind": "action", "description": "Do.", "connector": "t.api", "request": {"path": "/"}, "input": INPUT}


def step(name, **options):
    return {"id": name, "capability": "t.do", **options}


def catalog(*steps, action=None, **options):
    flow = {"kind": "action", "description": "Flow.", "input": INPUT, "steps": list(steps or [step("a")]), **options}
    return {section: {} for section in SECTIONS} | {
        "connectors": {"t.api": {"http": {"base_url": "http://127.0.0.1:1"}}},
        "capabilities": {"t.do": PLAIN | (action or {}), "t.undo": PLAIN, "t.flow": flow},
        "agents": {"t.bot": {"allow": [{"capability": "t.flow"}]}},
    }


UNDO = {"undo": {"capability": "t.undo", "params": {"id": "{result.id}"}}}
MISTAKES = {
    "wait for each other": catalog(step("a", needs=["b"]), step("b")),
    "call each other: t.flow -> t.flow": catalog(step("a", capability="t.flow")),
    "These call each other": catalog(action={"fallback": [{"capability": "t.flow"}]}),
    "Another step is named": catalog(step("a"), step("a")),
    "No step is named 'z'": catalog(step("a", needs=["z"])),
    "'b' is sure to have run": catalog(step("a", params={"id": "{steps.b.id}"}), step("b")),
    "'a' is sure to have run": catalog(step("a"), step("b", needs=[], when={"steps.a.ok": True})),
    "'c' is sure to have run": catalog(step("a", for_each="steps.c.files[0:2]")),
    "'d' is sure to have run": catalog(step("a", on_error=[{"code": "X", "back_to": "d"}]), step("d")),
    "'e' is sure to have run": catalog(output={"id": "{steps.e.id}"}),
    "'files' is not known here": catalog(step("a", for_each="files")),
    "{item} is not a parameter": catalog(step("a", params={"id": "{item}"})),
    "has no parameter 'ids'": catalog(step("a", params={"ids": 1})),
    "No capability is named 't.dew'": catalog(step("a", capability="t.dew")),
    "Name one of the kind query": catalog(kind="query"),
    "takes no 'connector'": catalog(connector="t.api"),
    "is not a schema": catalog(output=INPUT),
    "at most 50 steps": catalog(*(step(f"s{n}") for n in range(51))),
    "Only an action can be undone": catalog(action=UNDO | {"kind": "query"}),
    "A batch can succeed in part": catalog(action=UNDO | {"batch": {"param": "id", "size": 2}}),
    "would still answer": catalog(action=UNDO | {"idempotency_key": "do-{id}"}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(CatalogError) as error:
        validate(MISTAKES[message])
    assert message in str(error.value)


def test_a_team_can_use_only_its_own_capabilities_as_steps_and_undos():
    team = Team("t", ("t.",), (), hosts=("*",))
    confine(team, catalog(action=UNDO))
    for part in (catalog(step("a", capability="other.do")), catalog(action={"undo": {"capability": "other.do"}})):
        with pytest.raises(CatalogError, match=r"other\.do"):
            confine(team, part)


def test_a_workflows_grant_puts_none_of_its_steps_in_the_slice():
    document = catalog(action=UNDO)
    sliced = slice_for("t.bot", validate(document), document)
    assert (list(sliced["capabilities"]), sliced["connectors"]) == (["t.flow"], {})
