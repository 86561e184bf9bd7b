"""Each parser gives a value or a clear error, and soon, for damaged input and for long input."""

import random
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pytest

from agent_reach.catalog import scalars
from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import parse
from agent_reach.catalog.variables import substitute
from agent_reach.cli.importers.openapi.importer import import_openapi
from agent_reach.cli.importers.printing import catalog_text
from agent_reach.common import exact_json
from agent_reach.common.failure import Failure
from agent_reach.common.params.reading import parse_params
from agent_reach.common.problems import CatalogError
from agent_reach.connectors.http import xml_values
from agent_reach.connectors.http.sse import EventStream
from agent_reach.connectors.sql.statement import Statement
from agent_reach.core.params.intake import Intake
from agent_reach.core.results.page_signs import links_in
from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.templates import compile_value, scope_of
from agent_reach.validation.catalog import validate
from agent_reach.validation.files import CatalogFiles
from sidecar.features.audit.spool import Spool
from tests.chaos.world import catalog
from tests.properties.effort import EFFORT
from tests.properties.mutants import (
    LONG,
    SEED,
    assert_value_or_clear_error,
    damaged_texts,
    damaged_values,
    stretched_texts,
)

ROOT = Path(__file__).parents[2]
SCOPE = scope_of({"a": [1, {"b": "x"}], "id": 7, "q": None}, {"user": "u"})
STATEMENTS = [
    "select id from t where a in (:a) and (:q is null or n = :id) -- :no\n and u = :context.user;",
    "update t set s = 'it''s', \"c\" = e'\\'' /* ; */, d = $x$ ; $x$, [e] = `f` where x::int not in :a.0",
]
CLEANED = {
    "date": ({"type": "string"}, {"date": True}, ["2024年7月1日", "2024/7/1", "1 July 2024", "2024-07-01T10:00:00Z"]),
    "id": ({"type": "integer"}, {"half_width": True, "strip_prefix": "#"}, ["＃４２", " 42 ", "4.20e1"]),
    "code": ({"enum": ["AB-1"]}, {"strip_prefix": "No.", "case": "upper"}, [" no. ab-1 "]),
    "list": ({"type": "array", "items": {"type": "number", "multipleOf": 2}}, None, ['[2, "4", 6.0e1]']),
}
INPUT = {"properties": {name: schema for name, (schema, _, _) in CLEANED.items()}}
RULES = {name: rules for name, (_, rules, _) in CLEANED.items() if rules}
WITH_NO_PROPERTIES = {
    "kind": "query",
    "description": "A.",
    "input": {"properties": None},
    "steps": [{"id": "b", "capability": "a"}],
}
INTAKE = Intake(parse(Capability, {"kind": "query", "description": "A.", "input": INPUT, "clean": RULES}))


def read_yaml(path):
    return Document(path.name, path.read_bytes()).value


def clean(text):
    for name in CLEANED:
        with suppress(Failure):
            exact_json.encode(INTAKE.checked({name: text}))


def statement_in(dialect):
    return lambda text: Statement(text, dialect, {"a": {}, "id": {}, "q": {}}).bind(SCOPE)


def document_named(name):
    def read(text):
        document = Document(name, text.encode())
        exact_json.encode(document.value)
        document.where(("a", 0))

    return read


def read_events(text):
    stream, data = EventStream("", 1000), text.encode()
    for start in range(0, len(data), 7):
        stream.feed(data[start : start + 7])


# For each parser: how to call it, the errors that it declares, and inputs that it takes.
TEXT_PARSERS = {
    "template": (lambda text: compile_value(text)(SCOPE), Failure, ["/x/{a.1.b}/{{id}}?{context.user}", "{a.0}"]),
    "duration": (scalars.Duration, ValueError, ["500ms", " 1.5 hours "]),
    "money": (scalars.Money, ValueError, ["0.002", "12.5e3"]),
    "rate": (scalars.Rates, ValueError, ["200/min", "5 / 10 s per context.user"]),
    "budget": (scalars.Budgets, ValueError, ["2.00/day", "50/month per context.tenant"]),
    "expression": (
        lambda text: scalars.Expression(text).search({"a": [{"b": 1}, {"b": "2"}]}),
        ValueError,
        ["a[?b > `0`].b | sum(@)", "sort_by(a[0:1:1], &to_number(b))[-1].{x: b, y: 'z'}"],
    ),
    "yaml": (document_named("c.yaml"), CatalogError, ["a: &x [1, 2.50, {b: 'c'}]\nd: {<<: {e: *x}}\nf: |\n  g\n"]),
    "json": (document_named("c.json"), CatalogError, ['{"a": [1, 2.50e3, {"b": "c\\u00e9"}], "d": null}']),
    "variables": (lambda text: substitute(text, {"A": 1}, []), (), ["${A} $${B} ${C:-d} ${E}"]),
    **{
        dialect: (statement_in(dialect), (ValueError, Failure), STATEMENTS)
        for dialect in ("sqlite", "postgresql", "mysql")
    },
    "link header": (links_in, (), ['<http://a/?p=1,2>; title="a\\"<b>,"; rel=prev, </p2> ; REL = "last next"']),
    "event stream": (read_events, (), ["\ufeffid: 1\r\nevent: x\ndata: a\rdata\nretry: 15\n: note\n\n"]),
    "xml": (
        lambda text: xml_values.read(text.encode(), ["b"]),
        ValueError,
        ['<?xml version="1.0" encoding="utf-8"?><a xmlns:n="u" n:c="&amp;">t<b>&#233;</b><b><![CDATA[<]]></b></a>'],
    ),
    "parameters": (
        lambda text: exact_json.encode(INTAKE.checked(parse_params(text))),
        Failure,
        ['{"id": "#4", "list": [2, 4.0e1], "date": "2024/7/1", "code": null}'],
    ),
    "cleaning": (clean, (), [text for _, _, texts in CLEANED.values() for text in texts]),
}


@pytest.mark.filterwarnings("ignore:deprecated string literal")
@pytest.mark.parametrize("name", TEXT_PARSERS)
def test_damaged_or_long_text_gives_a_value_or_a_clear_error(name):
    read, errors, seeds = TEXT_PARSERS[name]
    assert_value_or_clear_error(read, chain(seeds, damaged_texts(seeds, 500), stretched_texts(seeds, 6)), errors)


@pytest.mark.parametrize(
    ("name", "start", "piece", "end"),
    [
        ("template", "{a.", "9", "}"),
        ("money", "1", "2", "x"),
        ("rate", "1", "9", "/s"),
        ("expression", "a[", "9", "]"),
        ("expression", "a", "|b", ""),
        ("json", "[", "9", "]"),
        ("json", "[1e", "9", "]"),
        ("json", '"', "\\ud800", '"'),
        ("variables", "", "${C:-", ""),
        ("sqlite", "select ", "[", ""),
        ("postgresql", "select ", "/* ", ""),
        ("mysql", "select '", "\\'", ""),
        ("link header", '<a>; title="', '\\"<b>', ""),
        ("xml", '<?xml version="1.0" encoding="', "x", '"?><a/>'),
    ],
)
def test_a_long_number_or_a_quote_that_never_closes_is_dealt_with_at_once(name, start, piece, end):
    read, errors, seeds = TEXT_PARSERS[name]
    assert_value_or_clear_error(read, [seeds[0], start + piece * LONG + end], errors)


@pytest.mark.parametrize("document", [{"agents": "x"}, {"capabilities": {"a": WITH_NO_PROPERTIES}}])
def test_a_section_or_a_list_of_parameters_that_is_no_map_is_a_named_mistake(document):
    with pytest.raises(CatalogError, match=r"^(agents|capabilities\.a\.input)"):
        validate(document)


def test_a_damaged_catalog_is_taken_or_its_mistakes_are_named():
    examples = [
        substitute(read_yaml(path), {"SALES_FOLDER": "."}, []) for path in sorted(ROOT.glob("examples/**/catalog.yaml"))
    ]
    seeds = [*examples, exact_json.loads(exact_json.dumps(catalog("http://127.0.0.1", "x.db")))]
    assert_value_or_clear_error(validate, damaged_values(seeds, 100), CatalogError)


def test_a_damaged_variables_file_is_read_or_its_line_is_named(tmp_path):
    def read(text):
        (tmp_path / "vars").write_text(text)
        CatalogFiles(ROOT / "examples/tickets/catalog.yaml", variables=tmp_path / "vars")

    assert_value_or_clear_error(read, damaged_texts(["# note\nexport A='b c'\nD=\"e\\n\"\n"], 30), CatalogError)


def test_a_damaged_openapi_document_gives_a_valid_catalog_or_a_clear_error(tmp_path):
    def read(document):
        (source := tmp_path / "api.json").write_bytes(exact_json.encode(document))
        draft = import_openapi(str(source), "api", base_url="http://127.0.0.1")
        try:
            validate(substitute(Document("printed.yaml", catalog_text(draft).encode()).value, {}, []))
        except CatalogError as error:
            raise AssertionError(error) from None

    paths = [ROOT / "tests/e2e/ordinary.openapi.yaml", *sorted(Path(__file__).parent.glob("*.openapi.yaml"))]
    seeds = list(map(read_yaml, paths))
    braces = [
        exact_json.loads(exact_json.dumps(seed).replace("urn:pets", "{a}").replace("/json", "/{a}")) for seed in seeds
    ]
    assert_value_or_clear_error(read, chain(braces, damaged_values(seeds, 100)), ValueError)


def test_a_damaged_spool_file_holds_up_no_other(tmp_path):
    (token := tmp_path / "token").write_text(MasterKey("k" * 32).issue(Role.AGENT, "support", 60))
    spool, dice = Spool(tmp_path / "audit", token, 2**20, pytest.fail), random.Random(SEED)
    for _ in range(20 * EFFORT):
        for name in (b"first", b"second"):
            spool.append(b'[1, "run", "%b"]\n' % name)
            spool.seal()
        data = bytearray(spool.sealed[0].path.read_bytes())
        data[dice.randrange(len(data))] = dice.randrange(256)
        spool.sealed[0].path.write_bytes(data[: dice.choice([None, dice.randrange(len(data))])])
        assert spool.oldest().id
        assert spool.salvage()[0] is None
        spool.set_aside()
        assert spool.oldest().records == b'[[1, "run", "second"]]'
        spool.remove_oldest()
        assert not spool.sealed
