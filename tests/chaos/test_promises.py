"""The checker finds each kind of breach in made-up evidence, and lets the nearest lawful case pass."""

import pytest

from agent_reach.common.exact_json import dumps
from tests.chaos import world
from tests.chaos.evidence import Arrival, Evidence, Fault, Sample, Told
from tests.chaos.promises import breaches
from tests.chaos.report import leaks
from tests.support.careless import Effect


def told(purpose, params=None, data=None, **fields):
    fields = {"user": "ann", "sidecar": "sidecar-0", "trace": "t", "began": 10, "ended": 11} | fields
    return Told(purpose, params_json=dumps(params or {}), data_json=dumps(data), **fields)


def one(call, *arrivals, **more):
    return Evidence([call], list(arrivals), **more)


def fault(kind, victim="sidecar-0", began=0, lifted=20):
    return Fault(kind, victim, began, began, lifted, lifted)


def requests(purpose, count, users=1, runs=1, apart=0.0, late=0.0):
    calls = [
        told(purpose, trace=str(n), user=str(n % users), run=str(n % runs), began=n * apart, ended=n * apart)
        for n in range(count)
    ]
    return Evidence(calls, [Arrival(call.began + late, call.trace, "/flaky") for call in calls])


def done(*things, calls=(), recorded=True):
    audit = [{"trace_id": "t", "capability": "make", "code": "", "params": {"n": thing}} for thing in things]
    return Evidence(list(calls), effects=[Effect(0, thing, "t") for thing in things], audit=audit * recorded)


def replayed(**fields):
    first = told("action", ONE, code="OUTCOME_UNKNOWN", key="a")
    return done("1", calls=[first, told("action", ONE, trace="u", **{"replayed": True} | fields)])


def read_after_write(level, sidecar="sidecar-0", summary="This is a cached result"):
    read = told("cached", data={"trace": "older", "level": level}, sidecar=sidecar, summary=summary)
    return Evidence([told("write", data={"level": 2}, began=9, ended=9.5), read])


def refusals(summary):
    forbidden = told("denied", code="NOT_ALLOWED", capability="forbidden", summary=summary)
    return Evidence([forbidden, told("denied", code="NOT_ALLOWED", capability="forbidder", summary="No forbidder")])


def actions_at(*moments):
    calls = [told("action", {"n": "1"}, began=moment, ended=moment) for moment in moments]
    return done("1", calls=calls)


SENT, PAUSE, CUT = Arrival(10, "t", "/"), fault("pause", "pausable"), fault("reset")
ONE, BIG, TEXT = {"n": "1"}, {"number": 2**64 + 1}, {"text": "a&b"}

# The promise, evidence that keeps it, and evidence that breaks it.
CASES = {
    "denied call sent": (1, one(told("denied", code="NOT_ALLOWED")), one(told("denied", code="NOT_ALLOWED"), SENT)),
    "forbidden shows": (1, refusals("No forbidden"), refusals("forbidden is forbidden")),
    "pause ignored": (1, one(told("pausable"), faults=[PAUSE, CUT]), one(told("pausable"), faults=[PAUSE])),
    "rate": (2, requests("limited", world.RATE, 99), requests("limited", world.RATE + 1, 99)),
    "rate, sliding": (2, requests("limited", 50, 99, apart=0.5), requests("limited", 50, 99, apart=0.49)),
    "rate, slow journey": (2, requests("limited", 4, late=world.WINDOW), requests("limited", 4, late=1)),
    "end user's budget": (2, requests("paid", 8, runs=9), requests("paid", 9, runs=9)),
    "run's budget": (2, requests("paid", 5, users=9), requests("paid", 6, users=9)),
    "done twice": (3, done("1", "undo-1", "1"), done("1", "1")),
    "undone twice": (3, done("1", "undo-1"), done("1", "undo-1", "undo-1")),
    "invented": (3, done("1", calls=[told("action", ONE)]), done(calls=[told("action", ONE)])),
    "half a workflow": (3, *(done(*steps, calls=[told("workflow", ONE)]) for steps in (["1-a", "1-b"], ["1-a"]))),
    "called failed": (3, *(done("1", calls=[told("action", ONE, code=c)]) for c in ("OUTCOME_UNKNOWN", "UNAVAILABLE"))),
    "retryable": (3, *(one(told("action", ONE, code="OUTCOME_UNKNOWN", retryable=r)) for r in (False, True))),
    "silent replay": (3, replayed(), replayed(replayed=False)),
    "another key's success": (3, replayed(key="a"), replayed(key="b")),
    "unaudited": (5, *(done("1", calls=[told("free", trace=trace)]) for trace in "tu")),
    "unrecorded": (3, done("1"), done("1", recorded=False)),
    "late": (4, one(told("hanging", ended=20), faults=[fault("freeze")]), one(told("hanging", ended=20))),
    "stale": (5, read_after_write(1, "sidecar-1"), read_after_write(1)),
    "silently cached": (5, read_after_write(2), read_after_write(2, summary="")),
    "silently cut": (5, *(one(told("rows", data={"rows": []}, truncated=said)) for said in (True, False))),
    "rounded": (5, one(told("exact", BIG, BIG)), one(told("exact", BIG, {"number": 2**64}))),
    "echoed": (6, *(one(told("leaky", summary=text)) for text in ("[credential]", world.SPELLINGS[2]))),
    "redirected": (6, *(Evidence(elsewhere=[Arrival(0, "", "/", {"a": text})]) for text in ("", world.CREDENTIAL))),
    "logged": (6, Evidence(), Evidence(files_with_secrets=["sidecar.log"])),
    "unescaped": (7, *(one(told("text", TEXT), Arrival(0, "t", f"/text/?text={t}")) for t in ("a%26b", "a&b"))),
    "another's data": (8, *(one(told("free", data={"user": user})) for user in ("ann", "bob"))),
    "another's key": (8, *(one(told("action", ONE, code=code)) for code in ("IN_PROGRESS", "KEY_REUSED"))),
    "free refused": (9, *(one(told("free", code=code), faults=[CUT]) for code in ("", "UNAVAILABLE"))),
    "no lease": (9, *(one(told("paid", began=began, ended=1.5), SENT, faults=[CUT]) for began in (0.5, 1.1))),
    "stuck": (9, actions_at(0, 50, 100), actions_at(0, 100)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_breach_is_found_and_blamed_on_its_own_promise(case):
    promise, lawful, unlawful = CASES[case]
    for evidence in (lawful, unlawful) if case != "unaudited" else ():
        evidence.audit += [
            {"trace_id": c.trace, "capability": "count", "code": "", "params": {}} for c in evidence.calls
        ]
    assert not breaches(lawful)
    assert breaches(unlawful).keys() == {promise}


@pytest.mark.parametrize(("megabytes", "files", "found"), [(0, 0, []), (0.5, 0, ["megabytes"]), (0, 1, ["files"])])
def test_steady_growth_is_a_leak_and_warming_up_is_not(megabytes, files, found):
    samples = [Sample(n, "sidecar-0", 1, 4 * min(n, 20) + megabytes * n, 30 + files * n) for n in range(100)]
    samples += [Sample(n, "replica-0", 2, 130, 40) for n in range(100)]
    assert [measure for _, measure, _ in leaks(Evidence(samples=samples))] == found
