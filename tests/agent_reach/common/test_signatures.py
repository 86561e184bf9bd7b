import pytest

from agent_reach.common.discovery import FIND_ROOM, Candidate, Resolution
from agent_reach.common.signatures import first_sentence, outline, signature, size_of

ORDER = {
    "type": "object",
    "properties": {
        "note": {"type": ["string", "null"], "maxLength": 50, "description": "For the\npacker."},
        "speed": {"enum": ["slow", "fast"]},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "amount": {"allOf": [{"type": "number"}, {"maximum": 100}]},
    },
    "required": ["items", "speed"],
    "$defs": {"item": {"properties": {"sku": {"type": "string", "description": "Its code."}}, "required": ["sku"]}},
}
TREE = {"properties": {name: {"$ref": "#"} for name in "abcdefgh"}}


def test_a_signature_has_every_required_parameter_and_marks_what_it_leaves_out():
    assert signature(ORDER, 0) == '(speed: "slow"|"fast", items[], …)'
    assert signature(ORDER, 2) == '(speed: "slow"|"fast", items[], note?, amount?)'
    assert signature({}, 0) == "()"


def test_with_room_an_outline_loses_nothing():
    assert outline(ORDER, 1000) == (
        ' speed: "slow"|"fast"\n'
        " items: [{sku: string /* Its code. */}]\n"
        " note?: string maxLength=50 # For the packer.\n"
        " amount?: number maximum=100",
        True,
    )


def test_with_less_room_names_and_bounds_outlast_descriptions():
    text, is_whole = outline(ORDER, 90)
    assert not is_whole and "amount?: number maximum=100" in text and "packer" not in text
    assert outline(ORDER, 30) == (' speed: "slow"|"fast"\n …', False)


def test_one_parameter_can_be_outlined_alone():
    assert outline(ORDER, 1000, "items")[0] == " sku: string # Its code."
    with pytest.raises(KeyError, match="sku"):
        outline(ORDER, 1000, "items.price")


def test_a_schema_that_refers_to_itself_has_an_end():
    text, is_whole = outline(TREE, 2000)
    assert not is_whole and text.count("\n") == 7


@pytest.mark.parametrize(("text", "sentence"), [("Get v1.2, e.g. now. Or", "Get v1.2, e.g. now"), ("查询。再", "查询")])
def test_a_line_ends_with_the_first_sentence(text, sentence):
    assert first_sentence(text) == sentence


@pytest.mark.parametrize("description", ["Order something. " * 300, "订购" * 2000])
def test_an_answer_names_every_candidate_within_its_room(description):
    wide = {"properties": {f"field_{n}": {"type": "string", "description": description} for n in range(200)}}
    text = Resolution(tuple(Candidate(f"shop.order{n}", description, wide, "action") for n in range(15))).text
    assert size_of(text) <= FIND_ROOM and text.count("\nshop.order") == 15
