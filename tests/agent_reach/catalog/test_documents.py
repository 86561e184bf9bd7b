"""Reading YAML and JSON into exact values."""

import json
from decimal import Decimal

import pytest

from agent_reach.catalog.documents import Document
from agent_reach.common.problems import CatalogError


def test_scalars_stay_what_was_typed():
    value = Document("a.yaml", b"{on: [NO, 007, 12:30, 2024-01-01, 0.10, 9007199254740993, 1e3, true], 404: ~}").value
    assert value == {"on": ["NO", "007", "12:30", "2024-01-01", Decimal("0.10"), 2**53 + 1, "1e3", True], "404": None}


def test_json_is_read_with_its_escapes_and_its_duplicate_keys_are_errors():
    assert Document("a.json", json.dumps({"a": "😀"}, indent="\t").encode()).value == {"a": "😀"}
    with pytest.raises(CatalogError, match=r"a\.json:2: Duplicate key"):
        Document("a.json", b'{"a": 1,\n "a": 2}')


def test_runaway_aliases_and_nesting_are_refused():
    doubling = "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    with pytest.raises(CatalogError, match="Aliases expand"):
        Document("a.yaml", f"a0: &a0 x\n{doubling}".encode())
    for name in ("a.yaml", "a.json"):
        with pytest.raises(CatalogError, match="Nested more than"):
            Document(name, b"[" * 200 + b"]" * 200)
