import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from agent_reach.core.audit.record import Record
from agent_reach.runtime.process import StartupError
from agent_reach.v1.audit_pb2 import AuditQuery
from control_plane.features.audit.database import open_database
from control_plane.features.audit.search import export
from control_plane.features.audit.store import AuditStore
from control_plane.features.audit.tables import batches, metadata


def record(time_us, capability="a.b"):
    return Record(time_us, "run", capability, "STATUS_OK", "", 0, 1, "trace", "{}", "", "")


def times(store, **query):
    return [row.time_us for page in export(store.engine, AuditQuery(**query)) for row in page]


def test_the_migrations_make_the_declared_tables(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_batch_that_comes_twice_is_stored_once(store):
    for agent in ("a", "a", "b"):
        store.append(agent, "batch", [record(1)])
    assert times(store) == [1, 1]


def test_a_search_pages_through_the_newest_matches_oldest_first(store):
    store.append("a", "batch", [record(n // 3) for n in reversed(range(3, 903))])
    assert times(store) == [n // 3 for n in range(3, 903)]
    assert times(store, limit=4, until_us=300) == [298, 299, 299, 299]


def test_a_pattern_has_only_one_wildcard(store):
    store.append("a", "batch", [record(1, "a_b.get"), record(2, "axb.get")])
    assert times(store, capability="a_b.*") == [1]


def test_replicas_migrate_and_write_at_once(url, tmp_path):
    def replica(number):
        store = AuditStore(open_database(url, tmp_path))
        store.database.migrate()
        for batch in range(20):
            store.append("a", f"shared-{batch}", [record(batch)])
            store.append("a", f"own-{number}-{batch}", [record(100 + batch)])
        return store

    with ThreadPoolExecutor(4) as pool:
        store, *_ = pool.map(replica, range(4))
    assert times(store) == [*range(20), *sorted([*range(100, 120)] * 4)]


def test_text_with_nul_loses_no_batch_and_can_be_searched_for(store):
    store.append("a", "batch", [record(1), record(2, "a\0b")])
    assert times(store) == [1, 2]
    assert times(store, capability="a\0b") == [2]


def test_pruning_takes_old_records_and_then_old_batch_ids(store):
    store.append("a", "batch", [record(n) for n in range(1, 5000)])
    while store.prune(4998):
        pass
    store.append("a", "batch", [record(1)])
    assert times(store) == [4998, 4999]
    while store.prune(time.time_ns() // 1000):
        pass
    with store.engine.connect() as connection:
        assert connection.execute(batches.select()).all() == []


def test_a_database_that_a_newer_release_wrote_is_refused(store):
    with store.engine.begin() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = '0099'")
    with pytest.raises(StartupError, match=r"newer release.*0099"):
        store.database.migrate()


@pytest.mark.parametrize("url", ["mysql://u:hunter2@h/d", "postgresql://u:hunter2%zz@h/d"])
def test_a_wrong_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(StartupError, match="--audit-url") as refusal:
        open_database(url, tmp_path)
    assert "hunter2" not in str(refusal.value)
