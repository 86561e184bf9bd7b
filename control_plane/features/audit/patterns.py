"""What recurs among calls, which are given oldest first."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_reach.common.params.secrets import MASK
from agent_reach.core.audit.record import CUT
from agent_reach.v1 import audit_pb2 as pb
from control_plane.features.audit.readable import parsed

SHOWN = 20
MIN_TIMES = 3
MIN_SHARE = 0.3
LONGEST = 5

# A complaint starts with its field, and ends where the next one starts.
_COMPLAINT = re.compile(r"(?:^|(?<=[.?] ))([^\s:]{1,80}): ((?:expected|not a) .*?)(?= [^\s:]+: (?:expected|not a) |$)")


class Seen(NamedTuple):
    time_us: int
    agent: str
    run_id: str
    capability: str
    kind: str
    nested: int
    code: str
    attempts: int
    cost_micros: int
    params: str  # empty if the parameters are long
    context: str
    details: str  # empty unless the call's parameters may have been at fault


def repeated_queries(calls: Sequence[Seen]) -> list[pb.RepeatedQuery]:
    costs = defaultdict(list)
    for call in calls:
        # Parameters that look alike once they are masked may have differed.
        if call.kind == "query" and call.attempts and not call.code and call.params and MASK not in call.params:
            costs[call.agent, call.capability, call.params, call.context].append(call.cost_micros)
    repeats = [key for key, each in costs.items() if len(each) > 1 and CUT not in key[2] and MASK not in key[3]]
    repeats.sort(key=lambda key: -len(costs[key]))
    return [
        pb.RepeatedQuery(
            agent=key[0],
            capability=key[1],
            params_json=key[2],
            calls=len(costs[key]),
            wasted_micros=sum(costs[key][1:]),
        )
        for key in repeats[:SHOWN]
    ]


def failing_parameters(calls: Sequence[Seen]) -> list[pb.FailingParameter]:
    counts = Counter[tuple[str, str]]()
    complaints: dict[tuple[str, str], str] = {}
    for call in calls:
        if call.details:
            found = _COMPLAINT.findall(str(parsed(call.details).get("message")))
            about = {(call.capability, re.sub(r"\[\d+]", "[]", field)): complaint for field, complaint in found}
            counts.update(about.keys())
            complaints |= about
    return [
        pb.FailingParameter(capability=key[0], parameter=key[1], calls=times, message=complaints[key])
        for key, times in counts.most_common(SHOWN)
        if times > 1
    ]


def sequences(calls: Sequence[Seen]) -> list[pb.CallSequence]:
    """Sequences of calls, most frequent first. One of three or more is left out if it only occurs in a longer one."""
    counts = Counter(sequence for run in _runs(calls) for sequence in _windows(run))
    usual = {
        sequence: times
        for sequence, times in counts.most_common()
        if times >= max(MIN_TIMES, MIN_SHARE * counts[sequence[:1]]) and 1 < len(sequence) == len(set(sequence))
    }
    parts = {part for whole, times in usual.items() for part in (whole[1:], whole[:-1]) if counts[part] == times}
    return [
        pb.CallSequence(capabilities=sequence, times=times, share=times / counts[sequence[:1]])
        for sequence, times in usual.items()
        if len(sequence) == 2 or sequence not in parts
    ]


def _runs(calls: Sequence[Seen]) -> Iterator[list[str]]:
    runs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for call in calls:
        if call.run_id and not (call.code or call.nested or call.capability.startswith("reach.")):
            run = runs[call.agent, call.run_id]
            if run[-1:] != [call.capability]:
                run.append(call.capability)
    return iter(runs.values())


def _windows(run: list[str]) -> Iterator[tuple[str, ...]]:
    for length in range(1, LONGEST + 1):
        yield from zip(*(run[start:] for start in range(length)), strict=False)
