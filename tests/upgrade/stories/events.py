"""Events, their consumers' places, and dead letters."""

from tests.support.processes import eventually


def _emit(side, number):
    event = {"shop": side.scope, "number": number, "note": "新订单"}
    return event, side.hooks.deliver("hooks", event, f"{side.scope}-{number}").json()["stored"]


def _consume(side, count=1, **options):
    return side.consume("orders.placed", {"shop": side.scope}, count, **options)


def unread_events(before):
    events = [_emit(before, number)[0] for number in range(3)]
    assert _consume(before)[0]["data"] == events[0]
    _consume(before, acknowledge=False)
    after = yield
    assert _emit(after, 2)[1] == 0, "a webhook that comes again is recognised"
    events.append(_emit(after, 3)[0])
    expected = [{"data": events[number], "failures": int(number == 1), "gap": False} for number in (1, 2, 3)]
    assert _consume(after, 3) == expected


def event_in_a_consumers_hands(before):
    event, _ = _emit(before, 1)
    before.user.ask("hold_event", sidecar=before.sidecars["support"].address, scope=before.scope)
    after = yield
    assert _consume(after)[0]["data"] == event


def dead_letter(before):
    event, _ = _emit(before, 1)
    for _ in range(5):
        _consume(before, acknowledge=False)
    (letter,) = eventually(lambda: before.records("dead-letters", data=event), "the dead letter")
    after = yield
    assert after.records("dead-letters", data=event) == [letter]
    after.reach("dead-letters", "retry", letter["id"])
    assert _consume(after)[0]["data"] == event


def polled_list(before):
    changed = {"orders": [{"id": 1, "state": "new"}, {"id": 2, "state": "paid"}]}
    meta = "reach:{queue:events:orders.changed}:meta"
    eventually(lambda: before.site.store.hget(meta, "position"), "the first poll")
    before.site.while_down.append(lambda: before.upstream.on("/open", changed))
    after = yield
    assert after.consume("orders.changed", {})[0]["data"] == {"id": 2, "state": "paid"}
