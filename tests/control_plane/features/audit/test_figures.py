"""Each figure that the console shows, against the list behind its link and that list's export."""

import csv
import io
import random
from collections import Counter
from urllib.parse import parse_qsl, urlsplit

from hypothesis import given
from hypothesis import strategies as st

from agent_reach.core.audit.display import csv_lines
from agent_reach.core.audit.record import CHANGE, SEQUEL, Record
from agent_reach.v1.audit_pb2 import ReportRequest
from control_plane.features.audit import search
from control_plane.features.audit.report import report
from control_plane.features.audit.sequels import described
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import metadata
from control_plane.features.audit.tally import DAY, MINUTE
from control_plane.features.console.pages.calls import search_in
from control_plane.features.console.view.activity import Activity, failed
from tests.properties.effort import trying

SPANS = [60 * MINUTE, 600 * MINUTE, DAY, 7 * DAY, 30 * DAY, 100 * DAY]
ENDS = [
    ("STATUS_OK", ""),
    ("STATUS_DEGRADED", ""),
    ("STATUS_DENIED", "NOT_ALLOWED"),
    ("STATUS_DENIED", "APPROVAL_REQUIRED"),
    ("STATUS_ERROR", "OUTCOME_UNKNOWN"),
    ("STATUS_ERROR", "NOT_APPLIED"),
]


def some_records(dice, now, edges):
    """Many lie within a hair or a step of the period's ends. Some have sequels, which may come after the period."""

    def record(time_us, name, kind, call_id):
        made = Record(time_us, "", name, *dice.choice(ENDS), dice.randrange(9), 7, f"t{call_id % 20}", "{}", "", "")
        made.kind, made.call_id, made.nested, made.grants = kind, str(call_id), dice.choice([0, 0, 1]), "*"
        return made

    for call_id in range(50):
        reach = dice.choice([1, 1000, *SPANS])
        time_us, name = min(dice.choice(edges) + dice.randint(-reach, reach), now - 1), dice.choice(["a.b", "a.b.c"])
        yield record(time_us, name, dice.choice(["query", "action", "action", CHANGE]), call_id)
        for _ in range(dice.choice([0, 0, 1, 2])):
            yield record(dice.randint(time_us, now), name, SEQUEL, call_id)


def linked_figures(activity):
    made = activity.report
    key, named = ("agent", made.agents) if "capability" in activity.scope else ("capability", made.capabilities)
    for narrower, figures in [({}, made.total), *(({key: each.name}, each) for each in named[:1])]:
        counts = {"any": figures.calls, "worked": figures.succeeded, "refused": figures.denied}
        counts |= {"failed": failed(figures), **{cause.code: cause.calls for cause in figures.causes}}
        yield from ((activity.link(outcome, **narrower), outcome, count) for outcome, count in counts.items())


@trying(10)
@given(seed=st.integers(0, 2**32))
def test_each_figure_equals_the_rows_behind_its_link_and_in_its_export(store, seed):
    dice = random.Random(seed)
    seconds = 1_800_000_000 + dice.random() * 7 * 86400
    store, engine = AuditStore(store.database, lambda: seconds), store.engine
    with engine.begin() as connection:
        for table in metadata.sorted_tables:
            connection.execute(table.delete())
    until = dice.choice([0, store.now_us - dice.randrange(dice.choice(SPANS))])
    since = (until or store.now_us) - dice.choice(SPANS)
    records = list(some_records(dice, store.now_us, [since, until or store.now_us]))
    for agent in "xy":
        store.append(agent, "batch", [each for each in records if (int(each.call_id) % 2 == 0) == (agent == "x")])
    store.fold()
    store.prune(0)
    scope = dice.choice([{}, {"agent": "x"}, {"capability": "a.b"}])
    made = report(store, ReportRequest(since_us=since, until_us=until, **scope))
    assert 0 <= since - made.since_us < 1000

    for address, outcome, count in linked_figures(Activity("", scope, made)):
        query = search_in(dict(parse_qsl(urlsplit(address).query)))
        exported = [record for page in search.export(engine, query) for record in described(engine, page)]
        lines = list(csv.DictReader(io.StringIO(b"".join(csv_lines(exported)).decode("utf-8-sig"))))
        listed, _ = search.browse(engine, query, None)
        assert count == len(listed) == len(lines), address
        shown = Counter(line["outcome"] if outcome.islower() else line["outcome_code"] for line in lines)
        assert outcome == "any" or shown[outcome] == count, address
