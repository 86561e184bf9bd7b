"""What of a result may leave the sidecar at all: drift is refused, then the allowlist and redaction apply."""

from collections.abc import Iterator

from msgspec.structs import replace

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.common.exact_json import Json
from agent_reach.common.failure import Code, Effect, Failure
from agent_reach.common.problems import Problem, problems_of
from agent_reach.core.params.mapping import renamed_fields
from agent_reach.core.results.allowlist import Allowlist, Declared, Fields
from agent_reach.core.results.drift import OutputSchema
from agent_reach.core.results.redaction import Redaction
from agent_reach.templates import ABSENT


class OutputFilter:
    """Compiled from a capability's `result` and `output`. Raises `ValueError` for a bad schema."""

    def __init__(self, capability: Capability) -> None:
        spec, output = capability.result, capability.output_schema
        self._is_action = capability.is_action
        self._schema = OutputSchema(output) if output else None
        self._allowlist: Allowlist | None = None
        if spec.fields is not None:
            self._allowlist = Fields(path.keys for path in spec.fields)
        elif output:
            self._allowlist = Declared(output)
        self._redaction = spec.redact and Redaction(
            (path.keys for path in spec.redact.fields),
            (pattern.source for pattern in spec.redact.patterns),
            renamed_fields(capability),
        )
        self.passes_everything = not (self._allowlist or self._redaction)

    def result(self, value: Json) -> Json:
        """The allowed result. Raises `Failure` with `SCHEMA_UNSAFE`."""
        if self._schema and (drift := self._schema.drift(value)):
            raise self._withheld(drift)
        return self.narrowed(value)

    def narrowed(self, value: Json, *, listed: bool = False) -> Json:
        """Like `result`, for a value of any shape. One that is `listed` has passed an allowlist of its own."""
        allowed = value if listed else self._listed(value)
        if allowed is ABSENT:
            raise self._withheld("it is a single value, where fields were expected")
        return self._redaction.apply(allowed) if self._redaction else allowed

    def failure(self, failure: Failure) -> None:
        """Takes out of an upstream's failure whatever a result would have been denied."""
        self.redact_failure(failure)
        data = self._listed(failure.data)
        failure.data = None if data is ABSENT or data == {} else data

    def redact_failure(self, failure: Failure) -> None:
        if self._redaction:
            quoted = [failure.reply.body if failure.reply else None, failure.data]
            failure.message = self._redaction.scrub(failure.message, quoted)
            failure.suggestion = self._redaction.scrub(failure.suggestion, quoted)
            failure.data = self._redaction.apply(failure.data)

    def _listed(self, value: Json) -> Json:
        return self._allowlist.apply(value) if self._allowlist and value != "" else value

    def _withheld(self, reason: str) -> Failure:
        if self._redaction:
            reason = self._redaction.scrub(reason, None)  # it may name a key
        message = f"reply is withheld, because it does not have the declared shape: {reason}."
        if self._is_action:
            message, suggestion = f"The action took effect. Its {message}", "Do not repeat it. Tell the operator."
        else:
            message, suggestion = f"The {message}", "Calling again will not help. Tell the operator."
        return Failure(Code.SCHEMA_UNSAFE, message, suggestion, effect=Effect.APPLIED)


def check_outputs(catalog: Catalog) -> Iterator[Problem]:
    for name, capability in catalog.capabilities.items():
        try:
            OutputFilter(replace(capability, mapping={}))  # a mapping's mistakes are reported where they stand
        except ValueError as error:
            yield from problems_of(error, "capabilities", name, "output")
