"""Bytes as text, read much as a browser reads them (the WHATWG Encoding Standard).

A byte order mark outranks a label, a label stands for the wider charset that programs really write under it, and a
stray byte becomes U+FFFD. Unlike a browser, this refuses bytes that would come out mostly as nonsense.
"""

import codecs
import contextlib
import re

_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
BYTE_ORDER_MARKS = tuple(_MARKS)

_WIDER = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "cp950"}
_WIDER |= {"iso8859-1": "cp1252", "iso8859-9": "cp1254", "iso8859-11": "cp874", "tis-620": "cp874"}
_WIDER |= {"euc_jp": "euc_jis_2004", "iso2022_jp": "iso2022_jp_ext"}
_OTHER_LABELS = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949", "iso-8859-8-i": "iso8859-8"}
_OTHER_LABELS |= {"gb_2312": "gbk", "gb_2312-80": "gbk", "cn-big5": "big5", "mac": "mac-roman"}

_REPLACEMENT = "\ufffd"
_MOST_STRAYS = 0.2  # of a text's characters, once there are more than a few
_FEW = 4
_has_foreign_word = re.compile(rb"[\x80-\xff]{4}").search  # Western text has no such run


def _replace(error: UnicodeError) -> tuple[str, int]:
    """Python's tables lack two things that browsers read: GBK's euro sign, and the rarer characters of Big5."""
    assert isinstance(error, UnicodeDecodeError)
    start = error.start
    if error.encoding == "gb18030" and error.object[start] == 0x80:
        return "€", start + 1
    if error.encoding == "cp950":
        with contextlib.suppress(UnicodeError):
            return error.object[start : start + 2].decode("big5hkscs"), start + 2
    return _REPLACEMENT, error.end


codecs.register_error("browser", _replace)


def text_of(data: bytes, charset: str | None = None) -> str:
    """Raises `ValueError` for bytes that are not text. With no usable label it reads UTF-8, or else Windows-1252."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    codec, data = _MARKS[mark] if mark else _codec_of(charset), data[len(mark) :]
    with contextlib.suppress(UnicodeError):
        return data.decode(codec or "utf-8")
    text = data.decode(codec or "utf-8", "browser" if codec in ("gb18030", "cp950") else "replace")
    if "\0" not in text:
        if not codec and text.replace(_REPLACEMENT, "").isascii() and not _has_foreign_word(data):
            return data.decode("cp1252", "replace")
        if text.count(_REPLACEMENT) <= max(_FEW, _MOST_STRAYS * len(text)):
            return text
    raise ValueError(f"it is not {charset or 'utf-8'} text")


def _codec_of(label: str | None) -> str | None:
    """None for a label that says nothing: one that is unknown, or ASCII, which other bytes contradict."""
    label = (label or "").strip(" '\"").lower().removeprefix("x-")
    try:
        name = codecs.lookup(_OTHER_LABELS.get(label, label)).name
        b"0".decode(name, "replace")  # some codecs are not charsets
    except (LookupError, ValueError):
        return None
    return None if name in ("ascii", "unicode-escape", "raw-unicode-escape", "punycode") else _WIDER.get(name, name)
