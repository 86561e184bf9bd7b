"""What a release stored opens whole, and its sidecars and its SDK work with this version.

A story, in stories/, is a generator. It stores something through the side that it is given, yields, and checks it
through the side that it is sent. releases/ lists, for each release, the stories that cover all that it stores.

To add a release, give it a table in scripts/tools/releases.toml, and copy the newest file in releases/ to its name.
The tests then say what it stores that no story covers.
"""

import importlib
import re
import sqlite3
import tomllib
from contextlib import closing
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest

from tests.support.processes import eventually
from tests.support.servers import PASSWORD, USER, running_postgresql
from tests.upgrade.installation import CURRENT, HERE, Side, Site, programs_of, source_of

RELEASES = {path.stem: tomllib.loads(path.read_text()) for path in sorted(HERE.glob("releases/*.toml"))}

# Between them, these use every service that a sidecar calls, and every one that it serves.
MIXED_STORIES = [
    "actions.pending_approval",
    "actions.decided_approvals",
    "actions.stored_outcome",
    "actions.unknown_action",
    "actions.cached_result",
    "results.kept_result",
    "results.budgets",
    "results.rate_limit",
    "results.quota",
    "events.unread_events",
    "agents.message",
    "agents.shared_state",
    "agents.finished_and_offered_tasks",
    "workflows.run_to_roll_back",
    "workflows.finished_workflow",
    "operators.lessons",
]
CROSSING_STORIES = [
    "actions.pending_approval",
    "actions.stored_outcome",
    "results.kept_result",
    "results.quota",
    "events.unread_events",
]


def begin(name, side, label):
    """Plays a story's first half, and returns the function that plays its second."""
    module, function = name.split(".")
    scope = f"{label}-{function}".replace("_", "-")
    story = getattr(importlib.import_module(f"tests.upgrade.stories.{module}"), function)(side.within(scope))
    next(story)

    def finish(side):
        with pytest.raises(StopIteration):
            story.send(side.within(scope))

    return finish


def inventory(site):
    """The Redis keys, the tables that have rows, and the files."""
    keys = [key.decode().removeprefix("reach:") for key in site.store.scan_iter()]
    paths = [path for state in ("control-plane", "sidecars") for path in (site.folder / state).rglob("*")]
    files = [f"file {path.relative_to(site.folder)}" for path in paths if path.is_file()]
    with closing(sqlite3.connect(site.folder / "control-plane/audit.db")) as database:
        names = database.execute("select name from sqlite_schema where type = 'table' and name not like 'sqlite_%'")
        tables = {name: database.execute(f"select 1 from {name}").fetchone() for (name,) in names.fetchall()}
    return [*keys, *files, *(f"table {name}" if row else f"empty table {name}" for name, row in tables.items())]


@pytest.fixture(scope="module")
def upgraded(request, tmp_path_factory):
    """The release is killed in the midst of its work, and this version starts on a backup of its Redis."""
    with Site(tmp_path_factory.mktemp("upgraded"), request.param) as site:
        site.open()
        sidecars = site.start_sidecars(programs_of(site.release), "support", "analyst", "intern")
        before = Side(site, site.released, sidecars)
        endings = {name: begin(name, before, "stored") for name in RELEASES[site.release]["stored"]}
        for process in (site.control_plane, *sidecars.values(), site.released):
            process.kill()
        for change in site.while_down:
            change()
        site.store.save()
        stored = inventory(site)
        site.redis.kill()
        site.start_redis("restored", backup=site.folder / "redis/dump.rdb")
        site.start_control_plane(CURRENT)
        after = Side(site, site.current, site.start_sidecars(CURRENT, "support", "analyst"))
        yield SimpleNamespace(release=site.release, stored=stored, endings=endings, after=after)


@pytest.mark.parametrize(
    ("upgraded", "story"),
    [(release, story) for release, listed in RELEASES.items() for story in listed["stored"]],
    indirect=["upgraded"],
    scope="module",
)
def test_what_a_release_stored_is_whole(upgraded, story):
    upgraded.endings[story](upgraded.after)


@pytest.mark.parametrize("upgraded", RELEASES, indirect=True)
def test_the_stories_cover_all_that_a_release_stores(upgraded):
    listed = RELEASES[upgraded.release]
    covered = [pattern for patterns in listed["stored"].values() for pattern in patterns]
    known = [*covered, *listed["transient"]]
    assert [thing for thing in upgraded.stored if not any(fnmatchcase(thing, pattern) for pattern in known)] == []
    assert [pattern for pattern in covered if not any(fnmatchcase(thing, pattern) for thing in upgraded.stored)] == []

    # A family that no story brings about is in no dump, so the release's source is searched for keys too.
    source = "".join(path.read_text() for path in source_of(upgraded.release).glob("control_plane/**/*.py"))
    family = r"\{+(?!tag\b)([a-z]+)\S*?\}:?([a-z-]*)(?![\w}])"
    named = {match.groups() for pattern in known if (match := re.match(family, pattern))}
    named |= {(tag, "") for tag, _ in named}
    assert set(re.findall(f"reach:{family}", source)) - named == set()


@pytest.fixture(scope="module", params=RELEASES)
def side_by_side(request, tmp_path_factory):
    """A replica of the release and one of this version, each with a sidecar of the release."""
    with Site(tmp_path_factory.mktemp("side-by-side"), request.param) as site:
        site.open()
        replica, hooks = site.start_replica(CURRENT)
        programs = programs_of(site.release)
        old = Side(site, site.released, site.start_sidecars(programs, "support"))
        sidecars = site.start_sidecars(programs, "support", state="others", replica=replica.wait_until_ready())
        yield {"old-replica": old, "new-replica": Side(site, site.released, sidecars, replica=replica, hooks=hooks)}


@pytest.mark.parametrize("story", CROSSING_STORIES)
@pytest.mark.parametrize(("first", "second"), [("old-replica", "new-replica"), ("new-replica", "old-replica")])
def test_a_released_replica_and_a_new_one_serve_side_by_side(side_by_side, story, first, second):
    begin(story, side_by_side[first], first)(side_by_side[second])


@pytest.mark.parametrize(("first", "second"), [("old-replica", "new-replica"), ("new-replica", "old-replica")])
def test_a_pause_made_on_one_replica_is_ended_on_the_other(side_by_side, first, second):
    def codes():
        return {side.within("pausing").call("orders.paused").code for side in side_by_side.values()}

    side_by_side[first].reach("pause", "--capability", "orders.paused")
    eventually(lambda: codes() == {"NOT_ALLOWED"}, "the pause")
    side_by_side[second].reach("resume", "--capability", "orders.paused")
    eventually(lambda: codes() == {""}, "the pause to end")


def test_what_waits_is_encrypted_once_the_released_replica_has_gone(side_by_side):
    new = side_by_side["new-replica"]
    store, finish = new.site.store, begin("actions.pending_approval", new, "waiting")

    def is_in_the_clear():
        return any(b"orders.refund" in store.hget(key, "request") for key in store.keys("reach:{actions}:approval:*"))

    assert is_in_the_clear() and store.get("reach:{meta}:format") == b"1"
    new.site.control_plane.stop()
    eventually(lambda: not is_in_the_clear(), "the migration")
    finish(new)
    assert not is_in_the_clear() and store.get("reach:{meta}:format") == b"2"


@pytest.fixture(scope="module", params=RELEASES)
def halfway(request, tmp_path_factory):
    """As the manual has it: the control plane is replaced under the release's sidecars, which keep running."""
    with running_postgresql() as database, Site(tmp_path_factory.mktemp("halfway"), request.param) as site:
        site.env |= {"REACH_AUDIT_URL": database.url, "PGUSER": USER, "PGPASSWORD": PASSWORD}
        site.open()
        released = Side(site, site.released, site.start_sidecars(programs_of(site.release), "support", "analyst"))
        released.within("earlier").data("orders.place")
        records = eventually(lambda: released.records("audit", "--run-id", "earlier"), "the record")
        site.control_plane.stop()
        site.start_control_plane(CURRENT)
        sidecars = site.start_sidecars(CURRENT, "support", "analyst", state="new-sidecars")
        eventually(lambda: len(released.records("status", current=True)) == 4, "every sidecar to connect")
        sides = {"old-sidecar": released, "new-sidecar": Side(site, site.released, sidecars)}
        yield SimpleNamespace(sides=sides, records=records, current=Side(site, site.current, sidecars))


@pytest.mark.parametrize("story", MIXED_STORIES)
@pytest.mark.parametrize(("first", "second"), [("old-sidecar", "new-sidecar"), ("new-sidecar", "old-sidecar")])
def test_a_released_sdk_and_sidecar_work_beside_new_sidecars_on_the_new_control_plane(halfway, story, first, second):
    begin(story, halfway.sides[first], first)(halfway.sides[second])


def test_a_released_sidecar_is_sent_credentials_and_has_its_calls_audited(halfway):
    released = halfway.sides["old-sidecar"].within("later")
    released.data("bank.balance")
    assert released.sent("/orders")[0].headers["authorization"] == "Bearer the first secret"
    eventually(lambda: halfway.current.records("audit", "--run-id", "later", capability="bank.balance"), "the record")


def test_audit_records_that_a_release_stored_in_postgresql_are_whole(halfway):
    (stored,), (found,) = halfway.records, halfway.current.records("audit", "--run-id", "earlier")
    assert stored.items() <= found.items()
