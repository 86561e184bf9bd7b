"""Tells a reply's format from its content type, and decodes its bytes into a JSON value."""

import contextlib
import functools
import html
import re
from email.message import Message

from agent_reach.common.exact_json import Json
from agent_reach.connectors.http import xml_values
from agent_reach.connectors.http.spec import HttpRequest, ReplyFormat
from agent_reach.replies.charsets import text_of
from agent_reach.replies.values import bytes_value, json_value, unlabelled_value

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{1,80}encoding\s*=\s*["']([\w.-]{1,40})""")
_META_CHARSET = re.compile(rb"""<meta[^<>]+charset\s*=\s*["']?([\w.-]{1,40})""", re.IGNORECASE)
_TEXT_SUBTYPES = ("yaml", "ndjson", "jsonl", "javascript", "x-www-form-urlencoded", "csv", "sql", "toml", "xhtml+xml")

_starts_with_tag = re.compile(rb"(?:\xef\xbb\xbf)?\s*<").match
_starts_as_html = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html)\b", re.IGNORECASE).match
_HEADING = re.compile(r"<(?:title|h1)\b[^<>]*>([^<>]+)<", re.IGNORECASE)
_HEAD_BYTES = 2**16


@functools.lru_cache(maxsize=256)
def media_type(content_type: str) -> tuple[ReplyFormat, str | None]:
    """The format that a content type stands for, and its charset."""
    header = Message()
    header["content-type"] = content_type
    essence, charset = header.get_content_type(), header.get_content_charset()
    if essence.endswith(_TEXT_SUBTYPES):
        return "text", charset
    if "json" in essence:
        return "json", charset
    if essence.endswith(("/xml", "+xml")) and not essence.startswith("image/"):
        return "xml", charset
    return "text" if essence.startswith("text/") else "binary", charset


def decode(data: bytes, content_type: str, request: HttpRequest) -> Json:
    """Raises `ValueError`, with the cause."""
    if not data:
        return None
    labelled, charset = media_type(content_type)
    kind = request.reply or labelled
    if not (content_type or request.reply):
        return unlabelled_value(data)
    if kind == "json":
        return json_value(data if _is_utf8_json(data, charset) else text_of(data, charset).encode())
    if kind == "binary":
        return {"content_type": content_type, **bytes_value(data)}
    declared = _DECLARED_ENCODING.match(data) or ("html" in content_type and _META_CHARSET.search(data, 0, 1024))
    charset = charset or (declared[1].decode() if declared else None)
    if kind == "xml":
        is_wide = not charset and b"\0" in data[:4]  # expat tells UTF-16 by its first bytes
        return xml_values.read(data if is_wide else text_of(data, charset).lstrip(), request.xml_lists)
    return text_of(data, charset)


def _is_utf8_json(data: bytes, charset: str | None) -> bool:
    """Servlet containers add their default, Latin-1, to JSON that is UTF-8. Real Latin-1 is hardly ever valid UTF-8."""
    if charset == "iso-8859-1":
        with contextlib.suppress(UnicodeError):
            return bool(data.decode())
    return charset in (None, "utf-8")


def is_html_page(data: bytes, content_type: str) -> bool:
    """Proxies, firewalls and sign-in portals answer with a web page where data was expected, under any status."""
    if "html" in content_type.lower():
        return bool(_starts_with_tag(data))
    return bool(_starts_as_html(data)) and (not content_type or media_type(content_type)[0] in ("json", "xml"))


def title_of(data: bytes) -> str:
    """The one part of a page that is worth quoting. The rest has passed no allowlist."""
    heading = _HEADING.search(data[:_HEAD_BYTES].decode(errors="replace"))
    return " ".join(html.unescape(heading[1]).split()) if heading else ""
