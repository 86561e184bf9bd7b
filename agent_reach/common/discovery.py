"""What Resolve answers and what List lists, in every interface."""

from dataclasses import dataclass

from agent_reach.common import exact_json
from agent_reach.common.exact_json import JsonObject
from agent_reach.common.signatures import MORE, first_sentence, outline, shortened, signature, size_of
from agent_reach.v1 import sidecar_pb2 as pb

MAX_WAIT = 30.0  # seconds for which a request waits for a change
DEFAULT_TOP_K, MAX_TOP_K = 5, 50  # candidates in an answer
FIND_ROOM = 2_400  # bytes of an answer as a model reads it, which is about 700 tokens

_SHARE_OF_THE_BEST = 0.45  # of that room
_RUNNERS_UP = 3  # the candidates after the best, whose optional parameters are named too
_OPTIONAL_OF_A_RUNNER_UP = 12
_OPTIONAL_OF_AN_ACTION = 2  # what an action changes is often optional, while a query works without its filters
_LINE = 70  # characters of a description in a list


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
        """The answer as a model should read it: the best match with its parameters, and a line for each other."""
        return self.within(FIND_ROOM)

    def within(self, room: int) -> str:
        """The same in about `room` bytes. Every candidate is named, however little room there is."""
        if not self.candidates:
            return self.note
        best, *others = self.candidates
        share = int(room * _SHARE_OF_THE_BEST)
        detail = in_detail(best, share if others else room)[0]
        head = [self.note] * bool(self.note) + [f"Best match, confidence {best.confidence:.2f}:", detail]
        head += ["Others:"] * bool(others)
        lines = [in_one_line(each, is_likely=at < _RUNNERS_UP) for at, each in enumerate(others)]
        for at in reversed(range(len(others))):
            if size_of("\n".join(head + lines)) > room:
                lines[at] = others[at].capability + signature(others[at].input_schema, 0)
        return "\n".join(head + lines)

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
    pinned: tuple[Listed, ...] = ()
    subgroups: tuple[tuple[str, int], ...] = ()
    next_offset: int = 0

    @classmethod
    def from_message(cls, message: pb.Listing) -> "Listing":
        return cls(
            tuple(map(_listed, message.capabilities)),
            tuple(map(_listed, message.follow_ups)),
            message.count,
            message.has_actions,
            tuple(message.groups),
            message.revision,
            tuple(map(_listed, message.pinned)),
            tuple(sorted(message.subgroups.items())),
            message.next_offset,
        )


def in_one_line(offered: Candidate | Listed, *, is_likely: bool = False) -> str:
    """Enough to choose a capability, and to call a simple one."""
    optional = _OPTIONAL_OF_A_RUNNER_UP if is_likely else _OPTIONAL_OF_AN_ACTION * (offered.kind == "action")
    about = shortened(first_sentence(offered.description), _LINE)
    kind = " [subscription]" if offered.kind == "subscription" else ""
    return f"{offered.capability}{signature(offered.input_schema, optional)}{kind} {about}"


def in_detail(offered: Candidate | Listed, room: int, parameter: str = "") -> tuple[str, bool]:
    """A capability and its parameters in about `room` bytes, and whether the parameters are given in full."""
    about = "\n".join(filter(None, offered.description.splitlines()))
    if size_of(about) > room // 2:
        about = about.encode(errors="replace")[: room // 3].decode(errors="ignore") + MORE
    head = f"{offered.capability} [{offered.kind}] {about}"
    parameters, is_whole = outline(offered.input_schema, room - size_of(head), parameter)
    return f"{head}\n{parameters or ' (no parameters)'}", is_whole


def _listed(message: pb.Listed) -> Listed:
    schema, output = exact_json.loads(message.input_schema_json), exact_json.loads(message.output_schema_json or "null")
    return Listed(message.capability, message.description, schema, message.kind, message.idempotent, output)
