"""A document's security schemes, as credentials to fill in."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from agent_reach.cli.importers.draft import Draft, entry_name, prose, sentences
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.prefixes import authorization_prefix
from agent_reach.cli.importers.openapi.schemas import Note, Schemas
from agent_reach.cli.importers.openapi.source import Source, members, text
from agent_reach.cli.importers.openapi.token_parameters import TokenParameters
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.problems import suggest

Way: TypeAlias = tuple[str, ...]  # one way to be let in, as the schemes that it needs together

_TOKEN_TYPES = ("oauth2", "openidconnect")


@dataclass
class Access:
    """How one operation is let in."""

    credential: str | None
    filled: set[tuple[str, str]]  # the places, such as ("header", "x-api-key"), that are not a caller's to fill
    body_fields: list[str] = field(default_factory=list)  # likewise
    secret_in: dict[str, str] = field(default_factory=dict)


class Security:
    """Adds the credentials to a draft, and picks one for each operation, so that as few as possible are needed.

    `operations` are all of the document's, so that no choice depends on a filter.
    """

    def __init__(
        self,
        source: Source,
        schemas: Schemas,
        draft: Draft,
        name: str,
        operations: Sequence[Operation],
        wanted: str | None,
    ) -> None:
        components = source.expanded(source.root.get("components"), "securitySchemes")
        declared = source.root.get("securityDefinitions") or components.get("securitySchemes")
        self._schemes = {key: source.resolve(node) for key, node in members(declared).items()}
        self._draft, self._name, self._wanted = draft, name, wanted
        self._credentials: dict[str, str] = {}  # by scheme
        self._joint: dict[Way, str] = {}
        for key, scheme in self._schemes.items():
            self._add_credential(draft, name, key, scheme)
        if wanted and wanted not in self._credentials:
            raise ValueError(
                f"The document has no usable security scheme {wanted!r}. {suggest(wanted, self._credentials)}"
            )
        uses = Counter(key for operation in operations for key in {k for keys in _ways(operation) for k in keys})
        self._ranked = sorted(self._credentials, key=lambda k: (k != wanted, -uses[k], _rank(self._schemes[k])))
        # A scheme that no operation asks for is usually one that all of them need.
        with_first = [way for each in operations for way in _ways(each) if set(self._ranked[:1]) & set(way)]
        self._usual = self._best(with_first) or tuple(self._ranked[:1])
        self._keys = {
            (text(s["in"]), text(s.get("name")).lower()): key for key, s in self._schemes.items() if "in" in s
        }
        self._tokens = TokenParameters(schemas, operations if self._ranked else (), {name for _, name in self._keys})

    def access_for(self, operation: Operation, note: Note) -> Access:
        way = self._way_for(operation, note)
        required = [
            (each["in"], text(each.get("name")).lower()) for each in operation.parameters() if each.get("required")
        ]
        # A key that is declared as a required parameter is needed, whatever the operation's `security` says.
        way = self._best([(*way, *(self._keys[place] for place in required if place in self._keys))]) or way
        if not way:
            return Access(None, set(self._keys))
        access = Access(self._credential_of(way), set(self._keys))
        if self._authorizes(way[0]):
            access.filled.add(("header", "authorization"))
        if "basic" in self._entry(way[0]) or operation.fields.get("security") == []:
            return access
        further = {text(self._schemes[key].get("name")).lower() for key in way[1:]}
        for token in self._tokens.of(operation):
            if (token.place, token.name.lower()) in access.filled or token.name.lower() in further:
                continue
            note(f"its parameter {token.name!r} is taken to be the credential, which the sidecar sends")
            if token.place == "body":
                access.body_fields.append(token.name)
            else:
                access.filled.add((token.place, token.name.lower()))
            if token.is_required:
                access.secret_in[token.place] = token.name
        return access

    def _way_for(self, operation: Operation, note: Note) -> Way:
        ways = _ways(operation)
        if self._wanted:
            return self._best([way for way in ways if self._wanted in way]) or self._usual
        if not ways or () in ways:
            return self._usual
        if best := self._best(ways):
            return best
        note(f"it needs {' and '.join(ways[0])}, which no credential can send")
        return next(((key,) for key in self._ranked if key in ways[0]), self._usual)

    def _best(self, ways: Iterable[Way]) -> Way | None:
        """The simplest that can be sent, with its schemes in order: first the one that can have no other place."""
        usable = [
            tuple(sorted(set(way), key=lambda key: (not self._authorizes(key), self._ranked.index(key))))
            for way in set(ways)
            if way and set(way) <= self._credentials.keys() and sum(map(self._authorizes, set(way))) <= 1
        ]
        return min(usable, key=lambda way: (len(way), [self._ranked.index(key) for key in way]), default=None)

    def _authorizes(self, key: str) -> bool:
        """Whether a scheme takes the Authorization header."""
        named = self._entry(key).get("header") or self._entry(key).get("query")
        return not named or named["name"].lower() == "authorization"

    def _entry(self, key: str) -> JsonObject:
        return members(self._draft.credentials[self._credentials[key]])

    def _credential_of(self, way: Way) -> str:
        if len(way) == 1:
            return self._credentials[way[0]]
        if way not in self._joint:
            name = self._joint[way] = entry_name(self._name, "_and_".join(way), self._draft.credentials)
            self._draft.credentials[name] = self._entry(way[0]) | {"also": [self._entry(key) for key in way[1:]]}
            self._draft.comments["credentials", name] = self._draft.comments["credentials", self._credentials[way[0]]]
        return self._joint[way]

    def _add_credential(self, draft: Draft, prefix: str, key: str, scheme: JsonObject) -> None:
        name = (
            prefix
            if len(self._schemes) == 1
            else entry_name(prefix, key if key.isascii() else "key", draft.credentials)
        )
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
        secret = {"env": f"API_{words}_SECRET" if re.match(r"REACH(_|$)|\d", words) else f"{words}_SECRET"}
        if not (credential := _credential(scheme, secret, key)):
            kind = text(scheme.get("scheme") or scheme.get("type"))
            draft.notes.append(f"The security scheme {key} ({kind}) cannot be expressed as a credential.")
            return
        advice = "Fill in the user name." if "basic" in credential else ""
        if text(scheme.get("type")).lower() in _TOKEN_TYPES:
            advice = "An access token. Its OAuth flows and scopes are not imported."
            draft.notes.append(
                f"The security scheme {key} is imported as a bearer token, without its flows and scopes."
            )
        draft.credentials[name] = credential
        draft.comments["credentials", name] = sentences(prose(scheme.get("description"), 300), advice)
        self._credentials[key] = name


def _ways(operation: Operation) -> list[Way]:
    return [tuple(members(requirement)) for requirement in operation.inherited("security")]


def _credential(scheme: JsonObject, secret: JsonObject, key: str = "") -> JsonObject | None:
    kind, http, place, name = (text(scheme.get(key)) for key in ("type", "scheme", "in", "name"))
    kind, http = kind.lower(), http.lower()
    if kind in _TOKEN_TYPES or http == "bearer":
        return {"bearer": secret}
    if "basic" in (kind, http):
        return {"basic": {"username": "", "password": secret}}
    if kind == "apikey" and (place, name.lower()) == ("header", "authorization"):
        prefix = authorization_prefix(key, text(scheme.get("description"))[:2000])
        return {place: {"name": name, **({"prefix": prefix} if prefix else {}), "value": secret}}
    if kind == "apikey" and place in ("header", "query"):
        return {place: {"name": name, "value": secret}}
    if kind == "apikey" and place == "cookie":
        return {"header": {"name": "Cookie", "prefix": f"{name}=", "value": secret}}
    if kind == "http" and http == "token":
        return {"header": {"name": "Authorization", "prefix": "Token ", "value": secret}}
    return None


def _rank(scheme: JsonObject) -> int:
    """A token in the Authorization header is the likeliest to be meant, and a key in the URL the least safe."""
    credential = _credential(scheme, {"env": ""}) or {}
    if "bearer" in credential or text(scheme.get("name")).lower() == "authorization":
        return 0
    return 3 if "query" in credential else 2 if "basic" in credential else 1
