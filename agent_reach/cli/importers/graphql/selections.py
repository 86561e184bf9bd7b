"""Chooses what to ask of a field that no one has written an operation for.

- The record that a field returns gives all its plain fields, and a record that it refers to gives what names it.
- An object with no id, such as an address or an amount, is part of its record. A page or a payload only wraps records.
- Nothing that needs an argument or has pages of its own is asked for, so the cost of a query is that of its own page.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import graphql
from graphql import GraphQLField, GraphQLSchema

from agent_reach.cli.importers.graphql.inputs import is_required
from agent_reach.common.params.secrets import is_named_like_a_secret
from agent_reach.connectors.http.graphql import names_error_type, names_errors

MAX_DEPTH = 3  # objects within a record
MAX_PART_FIELDS = 24  # a larger object within a record is a report of its own, and costly to compute
MAX_MEMBERS = 10  # of a union or an interface, each of which gets its own fields

_IDS = frozenset({"id", "_id", "nodeId", "uuid"})
_NAMING = _IDS | {"name", "title", "login", "username", "number", "identifier", "key", "handle", "slug", "sku", "oid"}
_LIMITS = frozenset({"first", "last", "limit", "take", "offset", "page", "pagination", "pageSize", "perPage"})
_is_about_secrets = re.compile("token|secret|key|password|credential|login|auth|session", re.I).search


class Selected(NamedTuple):
    kind: str  # as it must agree among fields that answer under one name
    members: "Selection"


Selection: TypeAlias = dict[str, Selected]  # by a field's name, `alias: name`, or `... on Type`

_TYPENAME: Selection = {"__typename": Selected("String!", {})}


def printed(selection: Selection) -> str:
    fields = (f"{name} {printed(each.members)}" if each.members else name for name, each in selection.items())
    return f"{{ {' '.join(fields)} }}"


def named(field: GraphQLField) -> Any:
    return graphql.get_named_type(field.type)


def is_list(field: GraphQLField) -> bool:
    return graphql.is_list_type(graphql.get_nullable_type(field.type))


def fields_of(kind: Any) -> dict[str, GraphQLField]:
    return getattr(kind, "fields", {})


def is_connection(kind: Any) -> bool:
    return "pageInfo" in fields_of(kind) and bool({"nodes", "edges"} & fields_of(kind).keys())


def needs_arguments(field: GraphQLField) -> bool:
    return any(map(is_required, field.args.values()))


def has_pages(field: GraphQLField) -> bool:
    return is_connection(named(field)) or bool(_LIMITS & field.args.keys())


def _is_edge(kind: Any) -> bool:
    return {"cursor", "node"} <= fields_of(kind).keys()


def _is_record(kind: Any) -> bool:
    return bool(_IDS & fields_of(kind).keys())


@dataclass
class Selector:
    """Selects for one root field, and keeps the names of the fields of its records that it passed over."""

    schema: GraphQLSchema
    root_name: str
    is_mutation: bool
    is_many: bool = False  # whether its records come in a list
    passed_over: dict[str, None] = field(default_factory=dict)

    def select(self, kind: Any, depth: int = 0, within: tuple[str, ...] = ()) -> Selection:
        """`depth` is 0 for a record that was asked for, and for what wraps one."""
        if graphql.is_leaf_type(kind):
            return {}
        within = (*within, kind.name)
        if graphql.is_abstract_type(kind):
            return self._abstract(kind, depth, within)
        if is_connection(kind):
            return self._page(kind, within)
        return self._object(kind, depth, within) or _TYPENAME

    def _object(self, kind: Any, depth: int, within: tuple[str, ...]) -> Selection:
        if depth and _is_record(kind):
            return _naming(kind)
        wraps = not depth and not _is_record(kind) and (len(within) <= 2 or _is_edge(kind))
        selection: Selection = {}
        for name, member in kind.fields.items():
            if name == "clientMutationId" and self.is_mutation:
                continue
            members = _TYPENAME
            if self._is_wanted(kind, name, member, depth, within):
                members = self.select(named(member), 0 if wraps else depth + 1, within)
            if members is not _TYPENAME and (wraps or _count(members) <= MAX_PART_FIELDS):
                selection[name] = Selected(_shape(member), members)
            elif not depth:
                self.passed_over[f"{kind.name}.{name}"] = None
        return selection

    def _is_wanted(self, owner: Any, name: str, member: GraphQLField, depth: int, within: tuple[str, ...]) -> bool:
        kind = named(member)
        if needs_arguments(member):
            return False
        if member.deprecation_reason is not None and not (self.is_mutation and _is_only_errors(owner, name)):
            return False
        if graphql.is_leaf_type(kind):
            is_secret = is_named_like_a_secret(name) and kind.name != "Boolean" and _is_record(owner)
            is_copy = (original := re.sub("(HTML|Html)$", "", name)) != name and original in owner.fields
            return not is_copy and (not is_secret or bool(_is_about_secrets(self.root_name)))
        if has_pages(member) or kind is self.schema.query_type:
            return False
        if depth >= MAX_DEPTH or (kind.name in within and not _is_record(kind)):
            return False
        if self.is_mutation and names_errors(name):
            return True
        if _is_edge(kind):  # a payload may give what it made only as an edge
            made = named(kind.fields["node"])
            return not is_list(member) and made not in map(named, owner.fields.values())
        if self.is_mutation and _is_record(owner):  # each further field is one more way for a mutation to end in doubt
            return not (_is_record(kind) or graphql.is_abstract_type(kind) or is_list(member))
        return not (is_list(member) and _is_record(kind) and (depth or (self.is_many and _is_record(owner))))

    def _page(self, kind: Any, within: tuple[str, ...]) -> Selection:
        """`edges` are asked for only where they say more than `nodes` do."""
        self.is_many = True
        fields, edges = kind.fields, kind.fields.get("edges")
        extras = {name: each for name, each in _leaves(edges and named(edges)).items() if name != "cursor"}
        selection = _of_leaves(_leaves(kind))
        if "nodes" in fields and not extras:
            selection["nodes"] = Selected("[]", self.select(named(fields["nodes"]), 0, within))
        else:
            node = fields_of(named(edges)).get("node")
            members = {"node": Selected("", self.select(named(node), 0, within))} if node else {}
            selection["edges"] = Selected("[]", (members | _of_leaves(extras)) or _TYPENAME)
        info = _leaves(named(fields["pageInfo"]))
        wanted = {name: each for name, each in info.items() if name in ("hasNextPage", "endCursor")}
        return selection | {"pageInfo": Selected("", _of_leaves(wanted or info))}

    def _abstract(self, kind: Any, depth: int, within: tuple[str, ...]) -> Selection:
        members = self.schema.get_possible_types(kind)
        has_many = len(members) > MAX_MEMBERS
        shared = {}
        if graphql.is_interface_type(kind):
            shared = _naming(kind) if depth else {}
            shared = shared or self._object(kind, depth, within)
            if has_many or depth or (self.is_mutation and len(within) > 1):
                self.passed_over |= {} if depth else {f"the fields that each kind of {kind.name} adds": None}
                return _TYPENAME | shared
        elif has_many and not depth:
            self.passed_over[f"all but what names each kind of {kind.name}"] = None
        selection, answering = _TYPENAME | shared, dict(shared)
        for member in () if has_many and depth else members:
            is_brief = has_many and not names_error_type(member.name)
            own = _naming(member) if is_brief else self.select(member, depth, within[:-1])
            if own := _without_conflicts(member.name, own, (*shared, "__typename"), answering):
                selection[f"... on {member.name}"] = Selected("", own)
        return selection


def _naming(kind: Any) -> Selection:
    """What tells a reader which record this is. Where nothing but an id does, a few more fields may."""
    leaves = {name: each for name, each in _of_leaves(_leaves(kind)).items() if not is_named_like_a_secret(name)}
    names = {name: each for name, each in leaves.items() if name in _NAMING}
    if names.keys() - _IDS:
        return names
    return leaves if len(leaves) <= 6 else {name: each for name, each in leaves.items() if name in (*_IDS, "url")}


def _count(selection: Selection) -> int:
    return sum(_count(each.members) or 1 for each in selection.values())


def _without_conflicts(owner: str, own: Selection, shared: Iterable[str], answering: Selection) -> Selection:
    """Two members of a union may not answer under one name with different types, so the later takes an alias."""
    return {
        name if answering.setdefault(name, each) == each else f"{owner}_{name}: {name}": each
        for name, each in own.items()
        if name not in shared
    }


def _is_only_errors(owner: Any, name: str) -> bool:
    """A payload's errors are asked for even if they are deprecated, unless others have replaced them."""
    current = (key for key, each in owner.fields.items() if each.deprecation_reason is None)
    return bool(names_errors(name)) and not any(map(names_errors, current))


def _leaves(kind: Any) -> dict[str, GraphQLField]:
    fields = fields_of(kind).items()
    return {name: each for name, each in fields if graphql.is_leaf_type(named(each)) and not needs_arguments(each)}


def _of_leaves(fields: dict[str, GraphQLField]) -> Selection:
    return {name: Selected(_shape(each), {}) for name, each in fields.items() if each.deprecation_reason is None}


def _shape(field: GraphQLField) -> str:
    return str(field.type) if graphql.is_leaf_type(named(field)) else re.sub(r"\w+", "", str(field.type))
