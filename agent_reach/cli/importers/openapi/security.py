"""A document's security schemes, as credentials to fill in."""

import re
from collections import Counter
from collections.abc import Sequence

from agent_reach.cli.importers.draft import Draft, entry_name, prose, sentences
from agent_reach.cli.importers.openapi.operations import Operation
from agent_reach.cli.importers.openapi.prefixes import authorization_prefix
from agent_reach.cli.importers.openapi.schemas import Note
from agent_reach.cli.importers.openapi.source import Source, members, text
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.problems import suggest

_TOKEN_TYPES = ("oauth2", "openidconnect")


class Security:
    """Adds the credentials to a draft, and picks one for each operation, so that as few as possible are needed."""

    def __init__(self, source: Source, draft: Draft, name: str, operations: Sequence[Operation], wanted: str | None):
        declared = source.root.get("securityDefinitions") or members(source.root.get("components")).get(
            "securitySchemes"
        )
        self._schemes = {key: source.resolve(node) for key, node in members(declared).items()}
        self._credentials: dict[str, str] = {}  # by scheme
        for key, scheme in self._schemes.items():
            self._add_credential(draft, name, key, scheme)
        if wanted and wanted not in self._credentials:
            raise ValueError(
                f"The document has no usable security scheme {wanted!r}. {suggest(wanted, self._credentials)}"
            )
        uses = Counter(key for operation in operations for key in {k for keys in _ways(operation) for k in keys})
        self._ranked = sorted(self._credentials, key=lambda k: (k != wanted, -uses[k], _rank(self._schemes[k])))
        self._wanted = wanted
        # A scheme that no operation asks for is usually one that all of them need.
        self.usual = self._credentials[self._ranked[0]] if self._ranked else None
        self.secrets = {(text(s.get("in")), text(s.get("name")).lower()) for s in self._schemes.values() if "in" in s}

    def credential_for(self, operation: Operation, note: Note) -> str | None:
        ways = _ways(operation)
        if self._wanted or not ways or [] in ways:
            return self.usual
        for key in self._ranked:
            if [key] in ways:
                return self._credentials[key]
        note(f"it needs {' and '.join(ways[0])}, which a connector's one credential cannot send")
        return next((self._credentials[key] for key in self._ranked if key in ways[0]), self.usual)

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


def _ways(operation: Operation) -> list[list[str]]:
    """Each way to be let in, as the schemes that it needs together."""
    return [list(members(requirement)) for requirement in operation.inherited("security")]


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
