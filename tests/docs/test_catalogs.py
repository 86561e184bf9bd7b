"""Every YAML example is a valid catalog, once it is completed:

- `---` separates alternatives, and each is checked alone.
- One that starts with a capability's key, such as `paging`, belongs to a capability of that name.
- `include` stands for its page's entries, and `overrides` are applied to those.
- Its entries are laid over its page's in taken_for_granted.yaml, key by key. A page with none there must be whole.
"""

from pathlib import Path

from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import SECTIONS, Capability
from agent_reach.catalog.variables import substitute
from agent_reach.validation.catalog import validate
from agent_reach.validation.overrides import Overrides
from tests.docs.pages import each_block

GRANTED = Document("granted", Path(__file__).with_name("taken_for_granted.yaml").read_bytes()).value


def completed(example, granted):
    if (first := next(iter(example))) in Capability.__struct_fields__:
        example = {first: example}
    if first not in SECTIONS:
        example = {"capabilities": example}
    assert set(example) <= set(SECTIONS)
    catalog = {section: dict(granted.get(section, {})) for section in SECTIONS}
    for section, entries in example.items():
        for name, entry in entries.items():
            catalog[section][name] = catalog[section].get(name, {}) | entry
    return catalog


def validate_example(page, block, granted):
    for text in block.content.split("---\n"):
        problems = []
        example = substitute(Document(page.name, text.encode()).value, {}, problems)
        assert problems == []
        overrides, _ = example.pop("overrides", []), example.pop("include", None)
        catalog = completed(example or {"agents": {}}, granted)
        for position, override in enumerate(overrides):
            assert Overrides(catalog).apply(None, position, override) == []
        validate(catalog)


@each_block("yaml", unless="{{- include")  # a Helm template
def test_a_yaml_example_is_a_valid_catalog(page, block):
    validate_example(page, block, GRANTED.get(page.name.removeprefix("docs/"), {}))
