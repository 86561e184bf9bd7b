"""XML as JSON values, both ways: a key is an element, `@name` an attribute, `#text` the text, and a list repeats."""

import re
from collections.abc import Collection, Iterator, Mapping
from xml.parsers import expat

from agent_reach.common.exact_json import Json, JsonObject, preview
from agent_reach.common.failure import invalid_params
from agent_reach.connectors.http.styles import listed, spell
from agent_reach.replies import values

MAX_DEPTH = values.MAX_DEPTH // 2  # an element can add two levels of JSON: a list and an object

_XSI = "http://www.w3.org/2001/XMLSchema-instance"
# A parser would turn literal line ends and tabs into something else.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {each: f"&#{ord(each)};" for each in "\"'\r\n\t"})
_is_name = re.compile(r"([^\W\d][\w.-]*:)?[^\W\d][\w.-]*").fullmatch
_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_not_xml = re.compile(_NOT_XML).search
_FORBIDDEN = re.compile(
    f"{_NOT_XML}|&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2[0-9]|3[01]));", re.IGNORECASE
)


def escaped(value: Json) -> str:
    text = spell(value)
    if found := _not_xml(text):
        raise invalid_params(f"{preview(text)} holds U+{ord(found[0]):04X}, which XML cannot carry.")
    return text.translate(_ENTITIES)


def write(members: JsonObject, names: Mapping[str, str]) -> str:
    """`names` gives the key at a dotted path another spelling: `name`, `@name` or `wrapper/name`."""
    return "".join(_content(members, "", names)[1])


def _content(members: JsonObject, path: str, names: Mapping[str, str]) -> tuple[list[str], list[str]]:
    attributes, children = [], []
    for key, value in members.items():
        name = names.get(path + key, key)
        if value is None:
            continue
        if name == "#text":
            children.append(escaped(value))
        elif name.startswith("@"):
            attributes.append(f' {_checked(name[1:])}="{escaped(value)}"')
        else:
            wrapper, _, name = name.rpartition("/") if name is not key else ("", "", name)
            elements = "".join(_elements(_checked(name), value, f"{path}{key}.", names))
            children.append(f"<{_checked(wrapper)}>{elements}</{wrapper}>" if wrapper else elements)
    return attributes, children


def _elements(name: str, value: Json, path: str, names: Mapping[str, str]) -> Iterator[str]:
    for item in listed(value):
        if isinstance(item, list):
            yield f"<{name}>{''.join(_elements(name, item, path, names))}</{name}>"
        else:
            attributes, children = _content(item if isinstance(item, dict) else {"#text": item}, path, names)
            yield f"<{name}{''.join(attributes)}>{''.join(children)}</{name}>"


def _checked(name: str) -> str:
    if not _is_name(name):
        raise invalid_params(f"{preview(name)} cannot be the name of an XML element or attribute.")
    return name


def read(document: str | bytes, lists: Collection[str]) -> JsonObject:
    """Names lose their namespaces, and values stay text. Raises `ValueError`."""
    try:
        return _parsed(document, lists)
    except ValueError:
        # Programs write control characters, though XML forbids them even as references.
        if not (isinstance(document, str) and _FORBIDDEN.search(document)):
            raise
    return _parsed(_FORBIDDEN.sub("\ufffd", document), lists)


def _parsed(document: str | bytes, lists: Collection[str]) -> JsonObject:
    builder = _Builder(lists)
    parser = expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_declarations
    parser.SkippedEntityHandler = _refuse_entity
    parser.StartElementHandler = builder.start
    parser.CharacterDataHandler = builder.text
    parser.EndElementHandler = builder.end
    try:
        parser.Parse(document, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"XML is malformed: {error}") from None
    return builder.root


def _refuse_declarations(name: str, system: str | None, public: str | None, has_declarations: int) -> None:
    """An external DTD is never fetched, so without declarations here there is nothing to expand."""
    if has_declarations:
        raise ValueError("XML that declares entities or a DTD of its own is refused")


def _refuse_entity(name: str, is_parameter: int) -> None:
    raise ValueError("XML that uses entities from an external DTD is refused")


class _Builder:
    def __init__(self, lists: Collection[str]) -> None:
        self.root: JsonObject = {}
        self._lists = lists
        self._open: list[tuple[JsonObject, list[str], bool]] = [(self.root, [], False)]  # members, text, is nil

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) > MAX_DEPTH:
            raise ValueError(f"XML is nested more than {MAX_DEPTH} deep")
        members: JsonObject = {}
        for key, value in attributes.items():
            if not _is_typing(key, value):
                self._add(members, f"@{_local(key)}", value)  # names from two namespaces can be the same without them
        self._open.append((members, [], attributes.get(f"{_XSI} nil") in ("true", "1")))

    def text(self, text: str) -> None:
        self._open[-1][1].append(text)

    def end(self, name: str) -> None:
        members, pieces, is_nil = self._open.pop()
        text = "".join(pieces)
        if members and text.strip():
            members["#text"] = text
        self._add(self._open[-1][0], _local(name), members or (None if is_nil else text))

    def _add(self, siblings: JsonObject, name: str, value: Json) -> None:
        if name not in siblings:
            siblings[name] = [value] if name in self._lists else value
        elif isinstance(siblings[name], list):
            siblings[name].append(value)
        else:
            siblings[name] = [siblings[name], value]


def _local(name: str) -> str:
    return name.rpartition(" ")[2]


def _is_typing(attribute: str, value: str) -> bool:
    """Whether an attribute is for a schema validator. `xsi:type` is data only when it names the service's own type."""
    return attribute.startswith(_XSI) and (_local(attribute) != "type" or value.startswith(("xs:", "xsd:")))
