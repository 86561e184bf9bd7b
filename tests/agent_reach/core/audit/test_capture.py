import json

import msgspec
import pytest

from agent_reach.catalog.model import Capability
from agent_reach.catalog.results import AuditSpec
from agent_reach.common.params.secrets import MASK
from agent_reach.core.audit.capture import Capture
from agent_reach.core.audit.secrets import SecretValues

RESULT = {"a": 'x":', "apiKey": {"k": ["hush}", 4242]}, "b": [{"pin": "hush,"}], "token": 4242, "c": 1}


def shown(result, size=1000, echoes=None):
    output = {"properties": {"pin": {"format": "password"}}}
    capture = Capture(Capability(kind="query", description="", output=output, audit=AuditSpec(shown_bytes=size)))
    capture.shown(b'{"a":1,"b":2}')
    return capture.shown(json.dumps(result, separators=(",", ":")).encode(), echoes)


def test_secret_fields_are_masked_at_any_depth_and_others_kept():
    assert json.loads(shown(RESULT)) == RESULT | {"apiKey": "[masked]", "b": [{"pin": "[masked]"}], "token": "[masked]"}


def test_no_cut_leaves_part_of_a_secret():
    for size in range(120):
        text = shown({"said": 'hush"hush', **RESULT}, size, SecretValues(['hush"hush']))
        assert "hu" not in text and "42" not in text


@pytest.mark.parametrize("text", ["p w/d", "p%20w%2Fd"])
def test_a_secret_is_hidden_as_a_url_spells_it_too(text):
    assert SecretValues(["p w/d"]).hide_in({"url": [f"x={text}", 5]}) == {"url": ["x=[masked]", 5]}


def test_a_secret_stays_masked_when_a_mapping_renames_and_recodes_it():
    card = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    document = {
        "kind": "action",
        "description": "Pay.",
        "input": {"type": "object", "properties": {"card": card, "amount": {"type": "integer"}}},
        "mapping": {"card.pin": {"send_as": "code", "prefix": "P-"}, "amount": {"scale": 100}},
    }
    capture = Capture(msgspec.convert(document, Capability))
    masked = capture.secrets.masked({"card": {"pin": "4711"}, "amount": 12})
    assert capture.mapped(masked) == {"card": {"code": MASK}, "amount": 1200}
