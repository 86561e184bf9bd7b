import random
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import pytest

from agent_reach import Caller, Provider
from agent_reach.common.params.schemas import Schema
from agent_reach.common.problems import CatalogError
from agent_reach.common.providers import vetted
from agent_reach.runtime.tokens import Team
from agent_reach.sdk.signatures import Signature
from agent_reach.v1.provide_pb2 import Answer
from agent_reach.validation.catalog import validate
from agent_reach.validation.teams import confine
from control_plane.features.providers.router import Score, choose


@dataclass
class Node:
    name: str
    children: list["Node"]


def test_annotations_become_schemas_and_arguments():
    def prune(tree: Node, caller: Caller, how: Annotated[Literal["a", "b"], msgspec.Meta(description="How")] = "a"): ...

    signature = Signature(prune)
    assert signature.input["properties"]["how"] == {"description": "How", "enum": ["a", "b"], "default": "a"}
    assert signature.input["required"] == ["tree"]
    assert not Schema(signature.input).accepts({"tree": {"name": "a", "children": [{"name": 1, "children": []}]}})
    arguments = signature.arguments('{"tree": {"name": "a", "children": []}}', "the caller")
    assert arguments == {"tree": Node("a", []), "how": "a", "caller": "the caller"}


def test_a_function_that_cannot_be_described_is_refused_where_it_is_declared():
    def untyped(x): ...
    def opaque(x: random.Random): ...
    def silent(x: int): ...

    for function, reason in ((untyped, "needs a type"), (opaque, "dataclass"), (silent, "needs a docstring")):
        with pytest.raises((TypeError, ValueError), match=reason):
            Provider().query("a.b")(function)


@pytest.mark.parametrize("option", ["provides", "writes_to"])
def test_a_team_reaches_no_name_outside_its_prefixes(option):
    team = Team("billing", ("billing.",), ())
    confine(team, {"agents": {"billing.bot": {option: ["billing.*"]}}})
    for pattern in ("*", "billing*", "hr.pay"):
        with pytest.raises(CatalogError, match="only names that start with billing"):
            confine(team, {"agents": {"billing.bot": {option: ["billing.a", pattern]}}})


def test_a_grant_may_name_only_what_exists_or_can_be_provided():
    agents = {"mailer": {"provides": ["mail.*"]}}
    validate({"agents": {**agents, "bot": {"allow": [{"capability": "mail.send"}]}}})
    with pytest.raises(CatalogError, match="No capability here is named"):
        validate({"agents": {**agents, "bot": {"allow": [{"capability": "post.send"}]}}})


def test_a_provider_cannot_speak_for_the_platform():
    assert vetted(Answer(kind=Answer.KIND_UNSENT)).kind == Answer.KIND_FAILED
    assert vetted(Answer(kind=Answer.KIND_REFUSED, code="APPROVAL_REQUIRED")).code == ""


@pytest.mark.parametrize(
    ("succeeds", "seconds", "load"), [(False, 0.1, 0), (True, 2.0, 0), (True, 0.1, 3)], ids=["fails", "slow", "busy"]
)
def test_the_better_instance_is_preferred_and_the_other_still_tried(succeeds, seconds, load):
    scores, chance = {"good": Score(), "poor": Score()}, random.Random(1)
    for _ in range(10):
        scores["good"].note(True, 0.1)
        scores["poor"].note(succeeds, seconds)
    chosen = Counter(choose(scores, {"good": 0, "poor": load}, chance) for _ in range(2000))
    assert 0 < chosen["poor"] < 200
