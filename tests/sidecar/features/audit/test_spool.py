import json
import os

import pytest

from agent_reach.runtime.tokens import MasterKey, Role
from agent_reach.v1.audit_pb2 import AuditBatch
from sidecar.features.audit.spool import Spool


@pytest.fixture
def troubles():
    return []


@pytest.fixture
def open_spool(tmp_path, troubles):
    def open_spool(agent="support", max_bytes=2**20):
        token_file = tmp_path / agent
        token_file.write_text(MasterKey("k" * 32).issue(Role.AGENT, agent, 60))
        spool = Spool(tmp_path / "audit", token_file, max_bytes, troubles.append)
        spool.resume()
        return spool

    return open_spool


def add(spool, *records):
    for record in records:
        spool.append(json.dumps(record).encode() + b"\n")
    spool.seal()


def drain(spool):
    while batch := spool.oldest():
        yield json.loads(batch.records)
        spool.remove_oldest()


def test_batches_are_resumed_in_order_under_a_new_token_but_not_by_another_agent(open_spool):
    spool = open_spool()
    for name in "cab":
        add(spool, name, 1)
    assert list(drain(open_spool("billing"))) == []
    assert open_spool().oldest().id == spool.oldest().id
    assert list(drain(open_spool())) == [["c", 1], ["a", 1], ["b", 1]]
    assert list(drain(spool)) == []


def test_a_batch_that_a_living_sidecar_is_writing_is_left_to_it(open_spool):
    living = open_spool()
    living.append(b"1\n")
    assert list(drain(open_spool())) == []
    add(living, 2)
    assert list(drain(living)) == [[1, 2]]


def test_a_record_that_a_crash_cut_short_spoils_no_other(open_spool):
    spool = open_spool()
    spool.append(b'1\n["half of a rec')
    spool.seal()
    assert list(drain(open_spool())) == [[1]]


def test_the_bound_counts_what_an_earlier_process_left_and_frees_what_is_delivered(open_spool):
    add(open_spool(), "x" * 5000)
    spool = open_spool(max_bytes=12_000)
    assert not spool.full
    add(spool, "x" * 5000)
    assert spool.full
    spool.remove_oldest()
    assert not spool.full


def test_a_disk_that_fills_in_mid_record_loses_and_doubles_nothing(open_spool, troubles, monkeypatch):
    def write_a_little(descriptor, data, write=os.write):
        write(descriptor, data[:2])
        raise OSError(28, "No space left on device")

    spool = open_spool()
    spool.append(b"1\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_a_little)
        spool.append(b"2222\n")
    assert [error.errno for error in troubles] == [28]
    spool.leave_memory()
    assert list(drain(open_spool())) == [[1], [2222]]


def test_the_files_of_earlier_releases_open_whole_and_a_damaged_one_holds_up_no_other(open_spool):
    add(spool := open_spool(), "newest")
    folder = spool.sealed[0].path.parent
    (folder / f"{1:020d}-a.batch").write_bytes(b"\xff\xff")
    (folder / f"{2:020d}-b.batch").write_bytes(AuditBatch(id="b", records=b'["older"]').SerializeToString())
    assert open_spool().oldest().id == "b"
    assert list(drain(open_spool())) == [["older"], ["newest"]]
    assert len(list(folder.glob("*.damaged"))) == 1
