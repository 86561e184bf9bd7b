"""What `redact.detect` finds and leaves, and how an outside detector's answer is applied."""

import base64
import subprocess
import sys

import pytest

from agent_reach.catalog.results import RedactSpec
from agent_reach.core.results.outside_detectors import MAX_TEXT, Scan
from agent_reach.core.results.redaction import Redaction, finder_of
from benchmarks.personal_data import KINDS, Values, score


def hidden(value, kinds=KINDS):
    return Redaction((), (), find=finder_of(kinds)).apply(value)


@pytest.mark.parametrize(
    ("kind", "before", "value", "after"),
    [
        ("email", "'", "o'neil+shop@mail.example.co.uk", "'."),
        ("email", "邮箱是", "josé@example.com", "谢谢"),
        ("email", "?to=", "ann%40example.com", "&x=1"),
        ("phone", "", "(415) 555-0132", " 24 hours"),
        ("phone", "", "+44 20 7946 0958", " 2027"),
        ("phone", "请拨", "１３８１２３４５６７８", "，"),
        ("phone", "Fax: ", "5550 1234", ""),
        ("card", "", "4111 1111 1111 1111", " 123"),
        ("card", '"a\\n', "378282246310005", '"'),
        ("iban", "to ", "de89 3704 0044 0532 0130 00", " now"),
        ("national_id", "身份证", "11010519491231002X", "。"),
        ("national_id", "id: ", "536-90-4399", ""),
        ("national_id", "SSN ", "536904399", ""),
        ("national_id", "", "390.533.447-05", ""),
        ("national_id", "", "54362315K", ""),
        ("api_key", "用", "ghp_" + "a1" * 18, "登录"),
        ("api_key", "?token=", "0123456789abcdef" * 2, "&page=2"),
        ("api_key", "", "-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----", "\nbye"),
    ],
)
def test_a_value_is_hidden_by_its_kind_alone_and_its_neighbours_stay(kind, before, value, after):
    assert hidden(before + value + after, [kind]) == f"{before}[redacted]{after}"
    assert hidden(before + value + after, set(KINDS) - {kind}) == before + value + after


@pytest.mark.parametrize(
    "value",
    [
        "4111 1111 1111 1112, DE89 3704 0044 0532 0130 01, 110105194912310021, 666-12-3456",
        "Order 4111111111111111, 订单号13812345678, /runs/13812345678, 0.4111111111111111",
        "2027-01-04 09:30:00, 04.01.2027 10, 192.168.100.200, 1767225600, logo@2x.png, git@example.com:a/b.git",
        {"size": 13812345678, "job_id": "13812345678", "next_page_token": "0123456789abcdef" * 2},
    ],
)
def test_look_alikes_stay(value):
    assert hidden(value) == value


def test_a_fields_name_says_what_a_bare_value_is_and_keys_are_read_too():
    record = {"mobilePhone": 4155550132, "client_secret": "0123456789abcdef" * 2, "ann@example.com": 1}
    assert hidden(record) == {"mobilePhone": "[redacted]", "client_secret": "[redacted]", "[redacted] 3": 1}


def test_a_text_file_is_read_inside_its_base64():
    file = hidden({"encoding": "base64", "content": base64.b64encode("电话13812345678".encode()).decode()})
    assert base64.b64decode(file["content"]).decode() == "电话[redacted]"


@pytest.mark.parametrize("kind", KINDS)
def test_generated_text_is_told_from_its_look_alikes(kind):
    counts = score(kind, Values(7).samples(100))
    assert counts["found"] >= 88 and counts["false"] <= 5


def test_the_libraries_are_loaded_only_for_a_catalog_that_detects():
    code = "import sys, agent_reach.core.results.output_filter; assert not {'phonenumbers', 'stdnum'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_redaction_without_detectors_has_the_digest_that_stored_results_carry():
    assert repr(RedactSpec()) == "RedactSpec(fields=(), patterns=())" != repr(RedactSpec(detect=("card",)))


def test_an_outside_detector_gets_each_text_once_and_a_long_one_in_parts_that_overlap():
    long = "x " * (MAX_TEXT // 2 - 2) + "Ann Lee and more"
    scan = Scan({"rows": ["Ann Lee"] * 3, "Ann Lee": long})
    batches = list(scan.batches())
    for batch in batches:
        assert len(batch.text) <= MAX_TEXT and "rows" not in batch.text
        start = batch.text.find("Ann Lee")
        scan.add(batch, [{"start": start, "end": start + 7}] if start >= 0 else [])
    assert batches[0].text == "Ann Lee"
    assert scan.redacted() == {"rows": ["[redacted]"] * 3, "[redacted] 2": long.replace("Ann Lee", "[redacted]")}
