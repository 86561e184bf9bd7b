"""`overrides`: settings that are laid over a part's entries, so that an imported file never has to be edited.

They are applied while a part's files are read. So they cannot reach another part, and what is validated, stored and
pushed to sidecars is plain entries.
"""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from agent_reach.catalog.credentials import CredentialSpec
from agent_reach.catalog.documents import Document
from agent_reach.catalog.model import Capability
from agent_reach.catalog.spec import Spec, parse
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.problems import CatalogError, Place, Problem, mistake, problems_of, suggest
from agent_reach.connectors.registry import connector_kinds
from agent_reach.validation.entries import COMMON_CONNECTOR_KEYS

_REDACT = ("result", "redact")


class Selector(Spec):
    """The keys of an override that say what it changes. All its other keys are settings."""

    capability: str | tuple[str, ...] = ()
    """The capabilities to change: a name, a pattern with `*`, or a list of those."""
    connector: str | None = None
    """Changes this connector's capabilities, or with `capability` those that match. Alone, it sets on the connector
    itself each key that a connector has, such as `http` or `rate_limit`. It may be a pattern."""
    of_kind: Literal["query", "action", "subscription"] | None = None
    """Leaves out the capabilities of other kinds."""
    credential: str | None = None
    """The credential to change. Beside `connector` it is a setting, which gives that connector another credential."""


class Layer(NamedTuple):
    """What one override set on one entry."""

    file: Document
    position: int  # among the file's overrides
    settings: JsonObject

    def where(self, path: Place = ()) -> str:
        return self.file.where(("overrides", self.position, *path))

    def leaves(self) -> Iterator[tuple[Place, Json]]:
        """Each value that it set, with its path in the entry."""
        return _leaves(self.settings, ())

    def path_to(self, path: Place, entry: Json) -> Place:
        """Where it holds what the finished `entry` has at `path`. Empty if that is not its doing."""
        match path:
            case ("result", "redact", str(key), int(index), *_):  # several lists were joined
                own = dict(self.leaves()).get(path[:3])
                item = entry["result"]["redact"][key][index]
                return (*path[:3], own.index(item)) if isinstance(own, list) and item in own else ()
        return path if self._wrote(path) else ()

    def replaced(self, path: Place) -> bool:
        """Whether what an earlier override set at `path` is gone."""
        return path[:2] != _REDACT and self._wrote(path)

    def _wrote(self, path: Place) -> bool:
        """Whether it set the value at `path`, or one above or below it."""
        return any(path[: len(leaf)] == leaf[: len(path)] for leaf, _ in self.leaves())


class Overrides:
    """Changes the entries of `document`, and remembers which override set what."""

    def __init__(self, document: JsonObject) -> None:
        self._document = document
        self.layers: dict[Place, list[Layer]] = defaultdict(list)  # by section and name, in the order of applying

    def apply(self, file: Document, position: int, override: Json) -> list[Problem]:
        try:
            for section, names, settings in self._targets(override):
                for name in names:
                    self._document[section][name] = _merged(self._document[section][name], settings, ())
                    self.layers[section, name].append(Layer(file, position, settings))
        except CatalogError as error:
            return problems_of(error, "overrides", position)
        return []

    def _targets(self, override: Json) -> list[tuple[str, list[str], JsonObject]]:
        """The entries that an override changes in each section, and the settings for them."""
        if not isinstance(override, dict):
            raise mistake("Expected a map, such as {capability: tickets.*, timeout: 5s}.")
        selects_capabilities = override.keys() & {"capability", "connector", "of_kind"}
        selecting = selects_capabilities or override.keys() & {"credential"}
        selector = parse(Selector, {key: override[key] for key in selecting})
        settings = {key: value for key, value in override.items() if key not in selecting}
        if not selecting:
            _check_keys(settings, {*Selector.__struct_fields__, *Capability.__struct_fields__, *_connector_keys()})
        if not (selector.capability or selector.connector or selector.credential):
            raise mistake("Say what it changes: give 'capability', 'connector' or 'credential'.")
        if not settings:
            raise mistake("This changes nothing. Add a setting, such as `approval: true`, or remove it.")
        if selector.credential:
            _check_keys(settings, {*CredentialSpec.__struct_fields__})
            return [("credentials", self._named("credentials", selector.credential, "credential"), settings)]

        own_keys = _connector_keys() if selecting == {"connector"} else set()
        if stray := next((key for key in settings if key in _connector_keys() - own_keys - _capability_keys()), None):
            raise mistake("This is a connector's key. Set it in an override that has only 'connector'.", stray)
        _check_keys(settings, _capability_keys() | own_keys)
        targets = []
        if own := {key: value for key, value in settings.items() if key in own_keys}:
            targets.append(("connectors", self._named("connectors", str(selector.connector), "connector"), own))
        if rest := {key: value for key, value in settings.items() if key not in own_keys}:
            targets.append(("capabilities", self._capabilities(selector), rest))
        return targets

    def _capabilities(self, selector: Selector) -> list[str]:
        entries = self._document["capabilities"]
        patterns = [selector.capability] if isinstance(selector.capability, str) else selector.capability or ["*"]
        found: dict[str, None] = {}
        for pattern in patterns:
            names = self._named("capabilities", pattern, "capability")
            for key, field, wanted in (
                ("connector", "connector", selector.connector),
                ("of_kind", "kind", selector.of_kind),
            ):
                if wanted:
                    values = {name: _text_at(entries[name], field) for name in names}
                    names = [name for name, value in values.items() if value and fnmatchcase(value, wanted)]
                    if not names:
                        among = f"that matches {pattern!r}" if selector.capability else "of this part"
                        fix = suggest(wanted, set(filter(None, values.values())))
                        raise mistake(f"No capability {among} has the {field} {wanted!r}. {fix}", key)
            found |= dict.fromkeys(names)
        return list(found)

    def _named(self, section: str, pattern: str, key: str) -> list[str]:
        entries = self._document[section]
        if names := [name for name in entries if fnmatchcase(name, pattern)]:
            return names
        raise mistake(f"No {key} of this part matches {pattern!r}. {suggest(pattern, entries)}", key)


def _capability_keys() -> set[str]:
    return {*Capability.__struct_encode_fields__}


def _connector_keys() -> set[str]:
    return {*COMMON_CONNECTOR_KEYS, *connector_kinds()}


def _check_keys(settings: JsonObject, known: set[str]) -> None:
    if unknown := [key for key in settings if key not in known]:
        raise CatalogError(*(Problem((key,), f"Unknown key {key!r}. {suggest(key, known)}") for key in unknown))


def _text_at(entry: Json, key: str) -> str:
    """A malformed entry has nothing here, and is refused by validation."""
    return value if isinstance(entry, dict) and isinstance(value := entry.get(key), str) else ""


def _merged(old: Json, new: Json, path: Place) -> Json:
    """Maps merge and other values replace, but nothing takes away from a redaction. Neither value is changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value, (*path, key)) for key, value in new.items()}
    if not path:
        return old  # a malformed entry, which validation refuses
    if path[:2] == _REDACT and isinstance(old, list) and isinstance(new, list):
        return [*old, *(item for item in new if item not in old)]
    if (path[:2] == _REDACT and old) or (path == _REDACT[:1] and isinstance(old, dict) and old.get("redact")):
        shape = "a list" if isinstance(old, list) else "a map"
        raise mistake(f"Expected {shape}. An override adds to a redaction, and cannot take it away.", *path)
    return new


def _leaves(value: Json, path: Place) -> Iterator[tuple[Place, Json]]:
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield from _leaves(member, (*path, key))
    else:
        yield path, value
