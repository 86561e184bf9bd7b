"""The checker: for each promise in docs/guarantees.md, a function that yields every breach in a run's evidence.

It judges by the upstream's own log, and believes the product only about what it told callers and wrote to the audit.
"""

import bisect
import time
from collections import Counter
from itertools import pairwise

from agent_reach.cli.check.faults import has_arrived
from agent_reach.cli.check.stand_in import Request
from agent_reach.common import exact_json
from tests.chaos import world
from tests.chaos.evidence import grouped
from tests.chaos.relay import CUTS
from tests.support.careless import TIMEOUT

SLACK = 3  # seconds that a busy machine may keep a process waiting
FRESH_WITHIN = 1
LEASE_LIFE = 1
LONGEST_OUTAGE = 60  # far past what a few faults in a row can explain
NEEDS_CONTROL_PLANE = ("action", "workflow", "impatient", "write", "limited", "paid")
RECOVERY = 5  # after a fault, for every process to be in touch again


def denied_by_default(evidence):
    for call in evidence.made("denied"):
        if call.ok or evidence.sent_for(call):
            yield f"A call that policy forbids went through: {call}"
    refusals = {
        call.summary.replace(call.capability, "")
        for call in evidence.made("denied")
        if call.capability.startswith("forbid") and call.code == "NOT_ALLOWED"
    }
    if len(refusals) > 1:
        yield f"A forbidden capability can be told from a missing one: {refusals}"
    for call in calls_while_paused(evidence):
        if call.ok or evidence.sent_for(call):
            yield f"A paused capability was called: {call}"


def limits_hold(evidence):
    limited, paid = evidence.made("limited"), evidence.made("paid")
    yield from _over_rate(evidence, limited, world.RATE, "all end users")
    for user, calls in grouped(limited, lambda call: call.user).items():
        yield from _over_rate(evidence, calls, world.USER_RATE, user)
    by_user_and_month = grouped(paid, lambda call: (call.user, time.gmtime(call.began).tm_mon))
    for budget, groups in (world.USER_BUDGET, by_user_and_month), (world.RUN_BUDGET, grouped(paid, lambda c: c.run)):
        for owner, calls in groups.items():
            if (spent := world.COST * sum(len(evidence.sent_for(call)) for call in calls)) > budget:
                yield f"{owner} spent {spent} of {budget}"


def _over_rate(evidence, calls, most, owner):
    """A request left after its call began and before it arrived. It counts in a window that holds both moments."""
    spans = sorted((call.began, arrival.time) for call in calls for arrival in evidence.sent_for(call))
    for first, (start, _) in enumerate(spans):
        end = start + world.WINDOW
        count = sum(arrived < end for _, arrived in spans[first : bisect.bisect(spans, (end,))])
        if count > most:
            yield f"{count} requests of {owner} in the window from {start}, where {most} are allowed"


def actions_happen_once(evidence):
    standing = Counter()
    for effect in evidence.effects:
        thing = effect.thing.removeprefix("undo-")
        standing[thing] += 1 if thing == effect.thing else -1
        if standing[thing] not in (0, 1):
            yield f"Done twice: {effect}"
    carried_out = {effect.trace for effect in evidence.effects}
    for call in evidence.made("action", "workflow", "impatient"):
        is_workflow = call.purpose == "workflow" or call.capability == "flow"
        things = [call.params["n"] + step for step in (["-a", "-b"] if is_workflow else [""])]
        is_handle = call.degraded and "job" in (call.data or ())
        if call.ok and not is_handle and not all(standing[thing] for thing in things):
            yield f"A success with no effect: {call}"
        if not is_workflow and call.trace in carried_out and call.code not in ("", "OUTCOME_UNKNOWN"):
            yield f"An effect was reported as a failure: {call}"
        if call.code == "OUTCOME_UNKNOWN" and call.retryable:
            yield f"An unknown outcome invites a retry: {call}"
    yield from _borrowed_successes(evidence, carried_out)
    for effect in unrecorded(evidence):
        yield f"An effect with no audit record: {effect}"


def _borrowed_successes(evidence, carried_out):
    """A success for which nothing was sent says so, and under a chosen key it is that key's own."""
    actions = evidence.made("action")
    keys = {(call.user, call.key) for call in actions if call.trace in carried_out}
    for call in actions:
        if call.ok and call.trace not in carried_out:
            if not call.replayed:
                yield f"A replay that does not say so: {call}"
            if call.key and (call.user, call.key) not in keys:
                yield f"Another key's success: {call}"


def unaudited(evidence):
    """Calls that succeeded and left no record. A sidecar that is killed while its disk is full does lose some."""
    recorded = {record["trace_id"] for record in evidence.audit}
    stops = [fault for fault in evidence.faults if fault.kind == "kill"]
    doomed = [
        full
        for full in evidence.faults
        if full.kind == "full disk"
        and any(stop.victim == full.victim and full.asked < stop.asked < full.healed + RECOVERY for stop in stops)
    ]
    return [
        call
        for call in evidence.calls
        if call.ok
        and call.trace not in recorded
        and not any(full.victim == call.sidecar and full.overlap(call.began, call.ended) for full in doomed)
    ]


def unrecorded(evidence):
    recorded = {
        (trace, record["params"].get("n"))
        for record in evidence.audit
        for trace in (record["trace_id"], "")  # a workflow that was taken over sends none
        if record["code"] in ("", "OUTCOME_UNKNOWN") and record["capability"] != "count"
    }
    return [effect for effect in list(evidence.effects) if (effect.trace, effect.thing) not in recorded]


def deadlines_are_kept(evidence):
    stops = grouped((fault for fault in evidence.faults if fault.kind in ("kill", "freeze")), lambda f: f.victim)
    for call in evidence.calls:
        stopped = sum(fault.overlap(call.began, call.ended) for fault in stops.get(call.sidecar, ()))
        # With no timeout of the caller's, only the sidecar keeps time, and it starts over if it is restarted.
        allowed = TIMEOUT + SLACK + (stopped + TIMEOUT if stopped and call.purpose == "hanging" else 0)
        if call.ended - call.began > allowed:
            yield f"Answered after {call.ended - call.began:.1f} s: {call}"


def nothing_is_silently_changed(evidence):
    writes = grouped(evidence.answered("write"), lambda call: call.user)
    for call in evidence.answered("cached"):
        if call.data["trace"] != call.trace and not ("cached" in call.summary or "shared" in call.summary):
            yield f"An earlier result was passed off as new: {call}"
        for write in writes.get(call.user, ()):
            seen_from = write.ended + (0 if write.sidecar == call.sidecar else FRESH_WITHIN)
            if write.data and call.began > seen_from and call.data["level"] < write.data["level"]:
                yield f"A stale result: {call} after {write}"
    for call in evidence.answered("rows"):
        if not call.truncated and call.data.get("rows") != world.ROWS:
            yield f"A partial result was passed off as whole: {call}"
    for call in evidence.answered("exact"):
        if any(exact_json.loads(text) != call.params for text in (call.data_json, *_bodies(evidence, call))):
            yield f"A number changed: {call}"
    for call in unaudited(evidence):
        yield f"A call with no audit record: {call}"


def _bodies(evidence, call):
    return [arrival.body for arrival in evidence.sent_for(call)]


def credentials_stay_put(evidence):
    places = {"An answer": evidence.calls, "An audit record": evidence.audit, "Another origin": evidence.elsewhere}
    for place, items in places.items():
        for text in map(str, items):
            if any(spelling in text for spelling in world.SPELLINGS):
                yield f"{place} holds the credential: {text}"
    yield from (f"An audit record holds a password: {r}" for r in evidence.audit if world.PASSWORD in str(r))
    yield from (f"A file holds a secret: {path}" for path in evidence.files_with_secrets)


def text_stays_text(evidence):
    for call in evidence.made("text"):
        text = call.params["text"]
        for arrival in evidence.sent_for(call):
            request = Request("", arrival.target, tuple(arrival.headers.items()), arrival.body.encode())
            if not (arrival.target.startswith("/text/") and has_arrived(text, [request])):
                yield f"{text!r} arrived as {arrival}"
        if call.capability == "text.sql" and call.ok and call.data != [{"text": text}]:
            yield f"The database read something else: {call}"


def end_users_are_kept_apart(evidence):
    for call in evidence.calls:
        if isinstance(call.data, dict) and call.data.get("user", call.user) != call.user:
            yield f"Another end user's data: {call}"
        if call.code == "KEY_REUSED":
            yield f"Another end user's key was in the way: {call}"


def outages_are_ridden_out(evidence):
    for call in calls_while_cut_off(evidence):
        if call.purpose == "free" and call.code not in ("", "DEADLINE_EXCEEDED"):
            yield f"A free query was refused: {call}"
        if call.purpose in NEEDS_CONTROL_PLANE and (call.ok or evidence.sent_for(call)):
            yield f"Sent with no claim or lease: {call}"
    for sidecar, calls in grouped(evidence.made("action"), lambda call: call.sidecar).items():
        moments = [calls[0].ended, *(call.ended for call in calls if call.ok), calls[-1].ended]
        for earlier, later in pairwise(moments):
            if later - earlier > LONGEST_OUTAGE:
                yield f"{sidecar} did not recover: no action succeeded for {later - earlier:.0f} s from {earlier}"


def calls_while_cut_off(evidence):
    """Those made and answered while their sidecar had no control plane, and its leases had run out."""
    for cut in evidence.faults:
        if cut.victim.startswith("sidecar") and cut.kind in (*CUTS, "full disk"):
            yield from (call for call in _within(evidence.calls, cut, LEASE_LIFE) if call.sidecar == cut.victim)


def calls_while_paused(evidence):
    """A sidecar that is out of touch cannot hear of a pause, so one that meets another fault proves nothing."""
    for pause in (fault for fault in evidence.faults if fault.kind == "pause"):
        others = (fault for fault in evidence.faults if fault is not pause and fault.kind != "skew")
        if not any(fault.overlap(pause.began - RECOVERY, pause.lifted) for fault in others):
            yield from _within(evidence.made("pausable"), pause, SLACK)


def _within(calls, fault, grace):
    return (call for call in calls if fault.began + grace < call.began and call.ended < fault.lifted)


PROMISES = {
    1: denied_by_default,
    2: limits_hold,
    3: actions_happen_once,
    4: deadlines_are_kept,
    5: nothing_is_silently_changed,
    6: credentials_stay_put,
    7: text_stays_text,
    8: end_users_are_kept_apart,
    9: outages_are_ridden_out,
}


def breaches(evidence):
    """By the number of each promise that was broken."""
    return {number: found for number, check in PROMISES.items() if (found := list(check(evidence)))}
