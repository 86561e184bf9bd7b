"""What Resolve answers and what List lists, in every interface."""

from dataclasses import dataclass

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.v1 import sidecar_pb2 as pb

MAX_WAIT = 30.0  # seconds for which a request waits for a change
DEFAULT_TOP_K, MAX_TOP_K = 5, 50  # candidates in an answer


@dataclass(frozen=True, slots=True)
class Candidate:
    """A capability, ready to be offered to a model as a tool."""

    capability: str
    description: str
    input_schema: JsonObject  # with the agent's restrictions, and without the parameters that are bound for it
    kind: str  # "query", "action" or "subscription"
    confidence: float = 0.0  # the chance that this is the capability that was wanted

    def record(self) -> JsonObject:
        return {
            "capability": self.capability,
            "kind": self.kind,
            "confidence": round(self.confidence, 2),
            "description": self.description,
            "input_schema": self.input_schema,
        }


@dataclass(frozen=True, slots=True)
class Resolution:
    candidates: tuple[Candidate, ...] = ()  # best first
    note: str = ""  # why the answer is empty, or weaker than usual

    @property
    def names(self) -> list[str]:
        return [candidate.capability for candidate in self.candidates]

    @property
    def text(self) -> str:
        """The whole answer, as a model should read it."""
        return "\n".join(filter(None, [self.note, *(exact_json.dumps(each.record()) for each in self.candidates)]))

    def to_message(self, request_id: int = 0) -> pb.ResolveResponse:
        message = pb.ResolveResponse(id=request_id, note=self.note)
        for each in self.candidates:
            message.candidates.add(
                capability=each.capability,
                description=each.description,
                input_schema_json=exact_json.dumps(each.input_schema),
                confidence=each.confidence,
                kind=each.kind,
            )
        return message

    @classmethod
    def from_message(cls, message: pb.ResolveResponse) -> "Resolution":
        candidates = (
            Candidate(c.capability, c.description, exact_json.loads(c.input_schema_json), c.kind, c.confidence)
            for c in message.candidates
        )
        return cls(tuple(candidates), message.note)


@dataclass(frozen=True, slots=True)
class Listed:
    capability: str
    description: str
    input_schema: JsonObject  # with the agent's restrictions, and without the parameters that are bound for it
    kind: str  # "query" or "action"
    idempotent: bool = False
    output_schema: JsonObject | None = None


@dataclass(frozen=True, slots=True)
class Listing:
    """Each field means what it does in sidecar.proto."""

    capabilities: tuple[Listed, ...] = ()
    follow_ups: tuple[Listed, ...] = ()
    count: int = 0
    has_actions: bool = False
    groups: tuple[str, ...] = ()
    revision: str = ""

    @classmethod
    def from_message(cls, message: pb.Listing) -> "Listing":
        capabilities, follow_ups = tuple(map(_listed, message.capabilities)), tuple(map(_listed, message.follow_ups))
        return cls(
            capabilities, follow_ups, message.count, message.has_actions, tuple(message.groups), message.revision
        )


def _listed(message: pb.Listed) -> Listed:
    schema, output = exact_json.loads(message.input_schema_json), exact_json.loads(message.output_schema_json or "null")
    return Listed(message.capability, message.description, schema, message.kind, message.idempotent, output)
