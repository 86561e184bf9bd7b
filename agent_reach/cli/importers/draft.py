"""What an importer makes, and the names and prose that go into it."""

import html
import re
from collections.abc import Container
from dataclasses import dataclass, field

from agent_reach.common.exact_json import Json, JsonObject, as_text
from agent_reach.validation.entries import MAX_NAME_LENGTH

_MARKUP = re.compile(r"</?(?:p|a|b|i|em|strong|code|pre|br|ul|ol|li|div|span|h[1-6])\b[^<>]*>")
_LINK = re.compile(r"\[([^\[\]]+)\]\([^()]*\)")


@dataclass
class Draft:
    """A catalog for a person to review. Its values are meant literally, so it holds no `${variable}`."""

    heading: str = ""
    credentials: JsonObject = field(default_factory=dict)
    connectors: JsonObject = field(default_factory=dict)
    capabilities: JsonObject = field(default_factory=dict)
    comments: dict[tuple[str, str], str] = field(default_factory=dict)  # by section and name
    notes: list[str] = field(default_factory=list)  # what could not be expressed, or needs a decision

    def leave_out(self, subject: str, cause: object) -> None:
        self.notes.append(f"{subject}: left out: {str(cause).rstrip('.')}.")


def entry_name(prefix: str, text: str, taken: Container[str]) -> str:
    """`prefix.text` as a catalog name that is not among `taken`."""
    words = (re.sub(r"[^A-Za-z0-9_-]+", "_", word).strip("_") for word in text.split("."))
    return unique(".".join([prefix, *filter(None, words)])[: MAX_NAME_LENGTH - 10].rstrip("."), taken)


def unique(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def in_words(name: str) -> str:
    """A name from code as the start of a sentence: `listOpenIssues` becomes `List open issues`."""
    return " ".join(re.split(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_.]+", name)).strip().capitalize()


def prose(value: Json, length: int) -> str:
    """A description as one line without markup, cut after a sentence if it is over `length`."""
    if value is None or isinstance(value, (dict, list)):
        return ""
    text = " ".join(html.unescape(_LINK.sub(r"\1", _MARKUP.sub("", as_text(value)[: length * 10]))).split())
    if len(text) <= length:
        return text
    end = max(text.rfind(". ", 0, length), text.rfind("。", 0, length))
    return text[: end + 1] if end > length // 4 else text[: length - 1].rstrip() + "…"


def sentences(*texts: str) -> str:
    *leading, last = [text for text in texts if text] or [""]
    return " ".join([*(text if text[-1] in ".!?:…。！？" else f"{text}." for text in leading), last])
