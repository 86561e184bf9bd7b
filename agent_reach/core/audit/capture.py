"""Audit capture: what one capability's records say about it, and how much of its results they keep."""

import re

from agent_reach.catalog.model import Capability, Grant
from agent_reach.catalog.results import MAX_KEPT_BYTES, AuditSpec
from agent_reach.common.exact_json import JsonObject, digest
from agent_reach.common.failure import Failure
from agent_reach.common.params.secrets import MASK, SecretParams
from agent_reach.core.audit.secrets import SecretValues
from agent_reach.core.params.mapping import MaskedOutbound

BRIEF_BYTES, SHOWN_BYTES = 256, 4096  # the second holds a result that fits the default `max_tokens`
REQUEST_PART, RESULT_PART = slice(0, 4), slice(4, 8)

_REQUEST_OPTIONS = ("connector", "request", "mapping", "variants", "paging", "batch", "job", "steps")
_RESULT_OPTIONS = ("response", "mapping", "output", "result")
_HARMLESS_KEPT = 500
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?:?|[][{},]')


class Capture:
    def __init__(self, capability: Capability, grants: tuple[Grant, ...] = ()) -> None:
        self.grants = " ".join(map(name_of, grants))
        # Lets a replay see that a request or the reading of a reply has changed, without the catalog of the time.
        self.recipe = _digest(capability, _REQUEST_OPTIONS) + _digest(capability, _RESULT_OPTIONS)
        usual = MAX_KEPT_BYTES if capability.audit.raw_replies else SHOWN_BYTES  # for a replay to compare with
        self.shown_bytes = usual if capability.audit.shown_bytes is None else capability.audit.shown_bytes
        self.even_for_code = capability.is_action or capability.audit != AuditSpec()
        self._brief_bytes = self.shown_bytes if self.even_for_code else BRIEF_BYTES
        self.secrets = SecretParams(capability.input, capability.output_schema)
        self._harmless: set[str] = set()
        self._outbound = MaskedOutbound(capability) if capability.mapping else None

    def mapped(self, masked: JsonObject) -> JsonObject | None:
        """Masked parameters in the upstream's words, if `mapping` changes them."""
        try:
            mapped = self._outbound.apply(masked) if self._outbound else masked
        except Failure:  # a value with a secret hidden in it may fit no format
            return None
        return None if mapped == masked else mapped

    def shown(self, result: bytes, echoes: SecretValues | None = None, for_model: bool = False) -> str:
        """The start of a result's compact JSON, masked. With no echoes to hide, the rest is never read."""
        if echoes:
            result = echoes.hide(result.decode()).encode()
        size = self.shown_bytes if for_model else self._brief_bytes
        return self.masked(result[:size].decode(errors="ignore"))

    def masked(self, text: str) -> str:
        names = [before.rpartition('"')[2] for before in text.split('":')[:-1]]
        if self._harmless.issuperset(names):
            return text
        if self.secrets.covers(names):
            return self._without_secret_fields(text)
        if len(self._harmless) < _HARMLESS_KEPT:
            self._harmless.update(name for name in names[:_HARMLESS_KEPT] if len(name) < 64)
        return text

    def _without_secret_fields(self, text: str) -> str:
        """Masks secret fields in JSON text. It works on the text, since JSON that was cut short cannot be parsed."""
        pieces, start = [], 0
        depth = None  # within the value that is being left out
        for token in _TOKEN.finditer(text):
            mark = token[0]
            if depth is None:
                if mark.endswith('":') and self.secrets.covers([mark[1:-2]]):
                    pieces.append(f'{text[start : token.end()]}"{MASK}"')
                    depth = 0
            elif depth == 0 and mark in ",]}":
                start, depth = token.start(), None
            else:
                depth += (mark in "[{") - (mark in "]}")
        return "".join(pieces) + (text[start:] if depth is None else "")


def name_of(grant: Grant) -> str:
    if not grant.connector:
        return grant.capability or ""
    return f"connector:{grant.connector}" + (f"/{grant.capability}" if grant.capability else "")


def _digest(capability: Capability, options: tuple[str, ...]) -> str:
    return digest([repr(getattr(capability, option)) for option in options])[:4]
