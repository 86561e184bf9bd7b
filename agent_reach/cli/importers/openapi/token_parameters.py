"""Finds the parameters by which a document declares its credential a second time, as Slack's does with `token`.

A token of another kind, taken for the credential, would put a secret where data belongs. So a name alone is not enough.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from agent_reach.cli.importers.openapi.operations import FORM, MULTIPART, Operation
from agent_reach.cli.importers.openapi.schemas import Schemas
from agent_reach.cli.importers.openapi.source import UnresolvedError, members, text

_ENOUGH_USES = 3

_is_token = re.compile(r"(x[-_])?(((access|o?auth|api|bearer)[-_]?)?token|api[-_]?key)", re.IGNORECASE).fullmatch
_signs_in = re.compile(r"authenticat|authori[sz]|\b(api|o?auth|access|bearer|bot) (key|token)", re.IGNORECASE).search
_is_of_another_kind = re.compile(
    r"\b(reset|verif|invit|confirm|activat|unsubscrib|redeem|revo[kc]|introspect|refresh|exchang|pag(e|ing|inat)|cursor"
    r"|next|continu|sync|device|push|card|payment|captcha|[cx]srf|one.time|upload|share|webhook|to (add|check|delete))",
    re.IGNORECASE,
).search


@dataclass(frozen=True)
class Field:
    place: str  # query, header or body
    name: str
    description: str
    is_required: bool
    is_in_json: bool = False


class TokenParameters:
    """`names` are those of the document's API keys, in lower case. `operations` are all of its operations."""

    def __init__(self, schemas: Schemas, operations: Sequence[Operation], names: Collection[str]) -> None:
        self._schemas, self._names = schemas, names
        self._fields = {str(each): list(self._named_like_tokens(each)) for each in operations}
        self._uses = Counter(name for fields in self._fields.values() for name in {field.name for field in fields})

    def of(self, operation: Operation) -> list[Field]:
        return [field for field in self._fields[str(operation)] if self._is_credential(field, operation)]

    def _is_credential(self, field: Field, operation: Operation) -> bool:
        uses, says_so = self._uses[field.name], bool(_signs_in(field.description))
        is_in_most = uses > len(self._fields) / 2
        if field.is_in_json and not is_in_most:
            return False
        if field.description.lower().startswith("authentication"):
            return True
        if _is_of_another_kind(field.description or re.sub(r"[\W_]+", " ", operation.path)):
            return False
        if says_so or (is_in_most and uses >= _ENOUGH_USES):
            return True
        return not field.description and (
            field.place == "header" or (field.is_required and (is_in_most or field.place == "query"))
        )

    def _named_like_tokens(self, operation: Operation) -> Iterator[Field]:
        try:
            fields = list(self._fields_of(operation))
        except UnresolvedError:
            return  # the operation is left out, with the reason
        yield from (field for field in fields if _is_token(field.name) or field.name.lower() in self._names)

    def _fields_of(self, operation: Operation) -> Iterator[Field]:
        for each in operation.parameters():
            if each["in"] in ("query", "header"):
                description = text(each.get("description"))
                yield Field(each["in"], text(each.get("name")), description, each.get("required") is True)
        content = members(operation.body().get("content"))
        if kind := next((kind for kind in content if "json" in kind), next((k for k in content if "form" in k), None)):
            schema = self._schemas.merged(content[kind].get("schema"), lambda _: None)
            properties, required = self._schemas.writable(schema, lambda _: None)
            for name, node in properties.items():
                description = text(self._schemas.merged(node, lambda _: None).get("description"))
                yield Field("body", name, description, name in required, not kind.startswith((FORM, MULTIPART)))
