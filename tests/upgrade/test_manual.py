"""Every import, command, option, variable, make target, Helm value and catalog key of a release still works.

The release's own pages go through the checks that tests/docs/ makes of today's. Its parsers and schemas are compared
with today's too, because its manual refers to `--help` and `values.yaml` for the rest.
"""

import json
import re
import subprocess
import tomllib
from types import SimpleNamespace

import jsonschema_rs
import pytest

from agent_reach.catalog.documents import Document
from tests.docs import test_code
from tests.docs.pages import ROOT, Page
from tests.docs.test_catalogs import validate_example
from tests.upgrade.installation import CURRENT, HERE, programs_of, source_of

# Names that a release's manual shows and that have moved since. The changelog gives the step for each.
MOVED = {"agent_reach.gate.render.render": "agent_reach.common.render.render"}
# Pages whose tables give names without the package that their heading or text names.
PACKAGES = {"docs/frameworks.md": "agent_reach.adapters", "docs/connectors.md": "agent_reach.connectors"}


def read_yaml(path):
    return Document(path.name, path.read_bytes()).value


def code_in(page):
    blocks = [token.content for token in page.tokens if token.type == "fence"]
    return "\n".join([*blocks, *(span.content for span in page.spans("code_inline"))])


def python_names_in(page):
    """Candidates. Those that the release cannot import are not Python names."""
    code = code_in(page)
    yield from re.findall(r"\bagent_reach(?:\.\w+)+", code)
    for module, names in re.findall(r"^from (agent_reach\S*) import (.*)", code, re.MULTILINE):
        yield from (f"{module}.{name}" for name in names.split(", "))
    if package := PACKAGES.get(page.name):
        yield from (f"{package}.{name}" for name in re.findall(r"^\w+(?:\.\w+)*$", code, re.MULTILINE))


def surface(programs, names):
    command = [programs / "python", "-I", HERE / "surface.py"]
    facts = json.loads(subprocess.check_output(command, input=json.dumps(names), text=True))
    schema = json.loads(subprocess.check_output([programs / "reach", "schema"]))
    return SimpleNamespace(options=set(facts["options"]), python=set(facts["python"]), schema=schema)


@pytest.fixture(scope="module", params=[path.stem for path in sorted(HERE.glob("releases/*.toml"))])
def release(request):
    source = source_of(request.param)
    pages = [Page(path, source) for path in (source / "README.md", *sorted(source.glob("docs/**/*.md")))]
    names = sorted({*MOVED.values(), *(name for page in pages for name in python_names_in(page))})
    before, today = surface(programs_of(request.param), names), surface(CURRENT, names)
    words = {word for page in pages for word in re.findall(r"\w+", code_in(page))}
    return SimpleNamespace(source=source, pages=pages, words=words, before=before, today=today)


def blocks_of(release, language):
    found = [(page, block) for page in release.pages for block in page.blocks(language)]
    assert found
    return found


def schema_facts(node, root, path="", within=()):
    """Each key, type and choice that a JSON Schema accepts, and each key that may be left out."""
    if not isinstance(node, dict):
        return
    if (reference := node.get("$ref")) and reference not in within:
        _, section, name = reference.split("/")
        yield from schema_facts(root[section][name], root, path, (*within, reference))
    types = node.get("type", [])
    yield from (f"{path} is {each}" for each in ([types] if isinstance(types, str) else types))
    yield from (f"{path} = {each}" for each in node.get("enum", ()))
    for key, member in node.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from [f"{path}.{key} may be left out"] * (key not in node.get("required", ()))
        yield from schema_facts(member, root, f"{path}.{key}", within)
    for keyword, step in (("additionalProperties", ".*"), ("items", "[]"), ("then", ""), ("else", "")):
        yield from schema_facts(node.get(keyword), root, path + step, within)
    for option in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
        yield from schema_facts(option, root, path, within)


def lost_from(before, today):
    return set(schema_facts(before, before)) - set(schema_facts(today, today))


def test_its_commands_pass_todays_parsers_and_its_make_targets_exist(release, tmp_path, monkeypatch):
    for page in release.pages:
        test_code.test_every_reach_command_passes_its_parser(page, tmp_path, monkeypatch)
        test_code.test_every_option_of_a_server_and_every_make_target_exists(page)


def test_every_command_option_and_variable_of_its_three_programs_remains(release):
    samples = {"reach token --role team", "reach actions settle REACH_NOTE", "reach-sidecar --listen VALUE"}
    assert samples | {"reach-control-plane REACH_REDIS"} <= release.before.options
    assert release.before.options - release.today.options == set()


def test_every_variable_that_it_names_is_an_option_or_is_read_by_name(release):
    files = [file for package in ("agent_reach", "sidecar", "control_plane") for file in (ROOT / package).rglob("*.py")]
    read = {name for file in files for name in re.findall(r'"(REACH_\w+)"', file.read_text())}
    named = {word for word in release.words if re.fullmatch(r"REACH_\w+", word)}
    assert "REACH_MASTER_KEY" in named
    assert named - read - {fact.split()[-1] for fact in release.today.options} == set()


def test_its_python_examples_import(release):
    for page, block in blocks_of(release, "python"):
        test_code.test_a_python_example_compiles_and_its_imports_exist(page, block)


def test_every_module_class_method_and_parameter_that_it_names_remains(release):
    # A name is shown if the manual spells both it and what holds it.
    shown = {name for name in release.before.python if set(name.split(".")[-2:]) <= release.words}
    samples = {"Client.call", "adapters.openai.ChatTools", "connectors.keeping.Pool", "testing.stack.running.env"}
    assert {f"agent_reach.{name}" for name in samples} <= shown
    assert {name for name in shown - release.today.python if not name.startswith(tuple(MOVED))} == set()


def test_a_name_that_moved_is_in_its_new_home_and_in_the_changelog(release):
    changelog = (ROOT / "CHANGELOG.md").read_text()
    for old, new in MOVED.items():
        assert new in release.today.python
        assert old in changelog and new in changelog


def test_its_extras_remain(release):
    before, today = (tomllib.loads((root / "pyproject.toml").read_text()) for root in (release.source, ROOT))
    assert set(before["project"]["optional-dependencies"]) <= set(today["project"]["optional-dependencies"])


def test_its_yaml_examples_are_valid_catalogs(release):
    granted = read_yaml(release.source / "tests/docs/taken_for_granted.yaml")
    for page, block in blocks_of(release, "yaml"):
        if "{{- include" not in block.content:  # a Helm template
            validate_example(page, block, granted.get(page.name.removeprefix("docs/"), {}))


def test_every_key_and_choice_of_its_catalog_schema_remains(release):
    assert {".capabilities.*.kind = query", ".connectors.*.http.base_url"} <= lost_from(release.before.schema, {})
    assert lost_from(release.before.schema, release.today.schema) == set()


@pytest.mark.parametrize("chart", ["agent-reach", "agent-reach-sidecar", "example-agent"])
def test_every_value_and_named_template_of_its_charts_remains(release, chart):
    def templates(folder):
        return {name for file in folder.glob("templates/*") for name in re.findall(r'define "(.*?)"', file.read_text())}

    before, today = (root / "deploy/helm" / chart for root in (release.source, ROOT))
    values = read_yaml(before / "values.yaml")
    assert set(values) <= set(read_yaml(today / "values.yaml"))
    assert templates(before) <= templates(today)
    if (before / "values.schema.json").exists():
        old, new = (json.loads((folder / "values.schema.json").read_text()) for folder in (before, today))
        assert lost_from(old, new) == set()
        jsonschema_rs.validate(new, values)
