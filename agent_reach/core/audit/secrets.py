"""Keeps secrets out of audit records: a call's own secret values, and what the whole catalog holds secret.

No one capability's schema describes all of a call. A context goes with every call of a run, so a key that is a
credential for one capability is secret for all. A call that names no capability, or a mistyped one, may have been meant
for any.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json, JsonObject, as_text, dumps
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.core.audit.record import CUT, Record
from agent_reach.core.params.intake import params_in_credentials, placeholders_in_credentials

SHORTEST = 3  # a shorter value would match all over
MOST = 100  # with more, looking for each would take too long, and so all text is hidden

_READS_CONTEXT = re.compile(r"\{context\.([\w-]+)\}|^context\.(.+)$")  # a placeholder, or a grant's `bind`


class SecretValues:
    """Hides the values of secret parameters wherever an upstream repeats them. It is false if there are none."""

    def __init__(self, secrets: Iterable[str]) -> None:
        values = {value for value in secrets if len(value) >= SHORTEST}
        self._too_many = len(values) > MOST
        forms = {form for value in values for form in (value, dumps(value)[1:-1], quote(value, safe=""))}
        self._forms = sorted(forms, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def hide(self, text: str) -> str:
        if self._too_many:
            return MASK
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def hide_in(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self.hide_in(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide_in(item) for item in value]
        text = as_text(value)
        hidden = self.hide(text)
        return value if hidden == text else hidden


class SecretNames(NamedTuple):
    params: SecretParams
    context: SecretParams
    personal: frozenset[str] = frozenset()  # the kinds under any `redact.detect`


NO_SECRETS = SecretNames(SecretParams(), SecretParams())


class CatalogSecrets:
    """`document` is a catalog or an agent's slice of one. Each part is worked out when it is first needed."""

    def __init__(self, document: JsonObject) -> None:
        self._document = document
        self._capabilities: JsonObject = document.get("capabilities", {})

    @cached_property
    def params(self) -> SecretParams:
        return _secrets_of(list(self._capabilities.values()))

    @cached_property
    def context(self) -> SecretParams:
        sections = (self._document.get(section, {}) for section in ("connectors", "capabilities", "agents"))
        entries = [entry for each in sections for entry in each.values() if b"context." in exact_json.encode(entry)]
        return SecretParams(names=(key for entry in entries for key in self._context_keys(entry, secret=False)))

    def worked_out(self) -> SecretNames:
        """The secret names alone, so that the document need not be kept."""
        holders = [
            *self._document.get("agents", {}).values(),
            *(each.get("result") for each in self._capabilities.values()),
        ]
        kinds = (kind for each in holders if each for kind in (each.get("redact") or {}).get("detect", ()))
        return SecretNames(SecretParams(names=self.params.marked), self.context, frozenset(kinds))

    def mask(self, record: Record) -> None:
        """Masks what the record's sidecar could not know of, since it sees only its own agent's slice."""
        hides_context = any(exact_json.dumps(key) in record.context for key in self.context.marked)
        params = None if record.kind else self.for_call_to(record.capability)
        if hides_context or (params and params.marked):
            with suppress(ValueError):  # a faulty sidecar's record is kept as it came
                _mask(record, self.context, params or SecretParams())

    def for_call_to(self, name: str) -> SecretParams:
        entry = self._capabilities.get(name)
        return (_secrets_of([entry]) if entry else self.params).unchecked

    def _context_keys(self, value: Json, *, secret: bool) -> Iterator[str]:
        """The context keys that `value` reads under a secret's name."""
        if isinstance(value, dict):
            filling = (each for each in placeholders_in_credentials(value) if each.reads_context)
            yield from (each.name.split(".")[1] for each in filling)
            for key, member in value.items():
                if key != "input":
                    yield from self._context_keys(member, secret=secret or self.params.covers([key]))
        elif isinstance(value, list):
            for item in value:
                yield from self._context_keys(item, secret=secret)
        elif secret and isinstance(value, str):
            yield from (match[1] or match[2] for match in _READS_CONTEXT.finditer(value))


def _secrets_of(capabilities: list[JsonObject]) -> SecretParams:
    forms = [form for entry in capabilities for form in (entry, *entry.get("variants", ()))]
    names = params_in_credentials(form.get("request", {}) for form in forms)
    return SecretParams(*(entry.get("input") for entry in capabilities), names=names)


def _mask(record: Record, of_context: SecretParams, of_params: SecretParams) -> None:
    context, params, details = map(_object, (record.context, record.params, record.details))
    cut = {CUT: params.pop(CUT)} if CUT in params else {}
    echoes = SecretValues([*of_context.values_in(context), *of_params.values_in([params, details.get("given")])])
    if "given" in details:
        details["given"] = of_params.masked(details["given"])
    record.params = exact_json.dumps(echoes.hide_in(of_params.masked(params)) | cut)
    record.context = record.context and exact_json.dumps(of_context.masked(context))
    record.details = record.details and exact_json.dumps(echoes.hide_in(details))
    record.replies = record.replies and exact_json.dumps(echoes.hide_in(exact_json.loads(record.replies)))
    record.shown = record.shown and echoes.hide(record.shown)


def _object(text: str) -> JsonObject:
    if not isinstance(value := exact_json.loads(text or "{}"), dict):
        raise ValueError("not an object")
    return value
