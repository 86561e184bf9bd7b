import codecs
from decimal import Decimal

import pytest

from agent_reach.connectors.http.decoding import decode
from agent_reach.connectors.http.spec import HttpRequest


def read(data, content_type):
    return decode(data, content_type, HttpRequest())


@pytest.mark.parametrize("content_type", ["application/json", ""])
@pytest.mark.parametrize(
    ("odd", "value"),
    [
        (b"NaN", "NaN"),
        (b"[Infinity,-Infinity,nan]", ["Infinity", "-Infinity", "nan"]),
        (b"1e99999999999999999999", "1e99999999999999999999"),
        pytest.param(b"9" * 5000, "9" * 5000, id="a long integer"),
        (rb'"cut \ud83d, whole \ud83d\ude00"', "cut \ufffd, whole 😀"),
        (b'"two\nlines\0"', "two\nlines\0"),
        (rb'"C:\Users\\x \"y\""', 'C:\\Users\\x "y"'),
        (b'"\xe8\xae\xa2\xe5\x8d"', "订\ufffd"),
        (b'"caf\xe9"', "café"),
    ],
)
def test_one_odd_value_does_not_lose_the_rest_of_a_reply(odd, value, content_type):
    reply = read(b'{"id":3,"mean":%b,"note":"NaN \\" NaN","price":0.10}' % odd, content_type)
    assert reply == {"id": 3, "mean": value, "note": 'NaN " NaN', "price": Decimal("0.10")}


def test_a_control_character_does_not_lose_an_xml_reply():
    assert read(b"<a><b>x\x0by&#x1B;&#10;</b><c>1</c></a>", "text/xml") == {"a": {"b": "x\ufffdy\ufffd\n", "c": "1"}}


@pytest.mark.parametrize("data", [b'{"id":3,"mean":NaN', b'{"id":"3', b"[2024-01-01]", b"NaN"])
def test_json_that_is_cut_short_or_is_not_json_is_never_guessed_at(data):
    with pytest.raises(ValueError):
        read(data, "application/json")
    assert read(data, "") == data.decode()


@pytest.mark.parametrize(
    ("data", "content_type", "value"),
    [
        (codecs.BOM_UTF8 + b"id,name", "text/csv", "id,name"),
        ("\ufeff订单".encode(), "text/csv; charset=iso-8859-1", "订单"),
        ("id\t订单".encode("utf-16"), "text/csv", "id\t订单"),
        (codecs.BOM_UTF8 + b"id,name", "", "id,name"),
        ("朱镕基".encode("gbk") + b"\x80", "text/plain; charset=gb2312", "朱镕基€"),
        ("😀".encode("gb18030"), "text/plain; charset=GBK", "😀"),
        ("①髙".encode("cp932"), "text/plain; charset=Shift_JIS", "①髙"),
        ("①".encode("cp932"), "text/plain; charset=Windows-31J", "①"),
        ("똠".encode("cp949"), "text/plain; charset=euc-kr", "똠"),
        ("嘅".encode("big5hkscs"), "text/plain; charset=big5", "嘅"),
        (b"\x93\x805\x94", "text/plain; charset=iso-8859-1", "“€5”"),
        (b"caf\xe9", "text/plain; charset=us-ascii", "café"),
        (b"caf\xe9", "text/csv", "café"),
        ("订单".encode(), "text/plain; charset=utf8mb4", "订单"),
        ("订单".encode()[:-1], "text/plain; charset=utf-8", "订\ufffd"),
        ('<meta charset="gb2312">镕'.encode("gbk"), "text/html", '<meta charset="gb2312">镕'),
        ('{"a":"镕"}'.encode("gbk"), "application/json; charset=gb2312", {"a": "镕"}),
        ('{"a":"é"}'.encode(), "application/json;charset=ISO-8859-1", {"a": "é"}),
        ('{"a":"é"}'.encode("utf-16"), "application/json", {"a": "é"}),
        ('<?xml version="1.0" encoding="gb2312"?><a>镕</a>'.encode("gbk"), "text/xml", {"a": "镕"}),
        ('\ufeff\n<?xml version="1.0"?><a>é</a>'.encode(), "text/xml; charset=utf-8", {"a": "é"}),
    ],
)
def test_text_is_read_as_a_browser_reads_it(data, content_type, value):
    assert read(data, content_type) == value


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0", "这是没有标明编码的文字".encode("gbk")])
def test_bytes_that_would_be_nonsense_are_not_passed_off_as_text(data):
    with pytest.raises(ValueError, match="not utf-8 text"):
        read(data, "text/plain")
