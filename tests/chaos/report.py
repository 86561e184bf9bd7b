"""Sums up a run. `python -m tests.chaos.report FOLDER` judges one that was kept."""

import sys
from collections import Counter
from pathlib import Path
from statistics import median

import msgspec

from tests.chaos.evidence import Evidence
from tests.chaos.faults import NEVER_KILLED
from tests.chaos.load import MIX
from tests.chaos.promises import PROMISES, breaches, calls_while_cut_off, calls_while_paused

MOST_GROWTH = {"megabytes": 8, "files": 10}  # from the second quarter of a run to its last


def occasions(evidence):
    """How often each protection was put to the test. A product that refused everything would break no promise."""
    codes = Counter(call.code for call in evidence.calls)
    cut_off = list(calls_while_cut_off(evidence))
    return {
        **{f"{purpose} answered": len(evidence.answered(purpose)) for purpose in MIX.keys() - {"denied", "hanging"}},
        **{code: codes[code] for code in ("NOT_ALLOWED", "RATE_LIMITED", "BUDGET_EXCEEDED", "OUTCOME_UNKNOWN")},
        "replays": sum(call.replayed for call in evidence.calls),
        "withdrawn unsent": sum(record["code"] == "CALLER_GONE" for record in evidence.audit),
        "DUPLICATE_ACTION": codes["DUPLICATE_ACTION"],
        "cache hits": sum("cached" in call.summary for call in evidence.answered("cached")),
        "refs fetched": sum(call.capability == "reach.fetch" for call in evidence.answered("rows")),
        "calls while paused": len(list(calls_while_paused(evidence))),
        "refused for lack of memory": sum("Redis is full" in call.summary for call in evidence.calls),
        "answered while cut off": sum(call.ok for call in cut_off),
        "refused while cut off": sum(call.code == "UNAVAILABLE" for call in cut_off),
    }


def levels(evidence):
    """For each process that lived throughout and each measure, its median in each quarter of the run."""
    for name in NEVER_KILLED:
        samples = [sample for sample in evidence.samples if sample.process == name]
        quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
        for measure in MOST_GROWTH:
            yield name, measure, [round(median(getattr(s, measure) for s in quarter), 1) for quarter in quarters]


def leaks(evidence):
    return [level for level in levels(evidence) if level[2][-1] - level[2][1] > MOST_GROWTH[level[1]]]


def report(evidence):
    broken = breaches(evidence)
    lines = [
        f"{len(evidence.calls)} calls, {len(evidence.arrivals)} upstream requests, {len(evidence.effects)} effects",
        f"Faults: {dict(Counter(fault.kind for fault in evidence.faults))}",
        f"Answers: {dict(Counter(call.code or 'ok' for call in evidence.calls))}",
        f"Occasions: {dict(sorted(occasions(evidence).items()))}",
        *(f"{name}, {measure} by quarter: {quarters}" for name, measure, quarters in levels(evidence)),
    ]
    for number, check in PROMISES.items():
        found = broken.get(number, [])
        lines.append(f"{number}. {check.__name__.replace('_', ' ')}: {f'{len(found)} breaches' if found else 'kept'}")
        lines += [f"     {breach[:700]}" for breach in found[:5]]
    return "\n".join(lines)


if __name__ == "__main__":
    print(report(msgspec.json.decode(Path(sys.argv[1], "evidence.json").read_bytes(), type=Evidence)))
