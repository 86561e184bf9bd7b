"""Intents and identifiers as plain text, and an intent without the values in it, for storing or showing elsewhere."""

import re
import unicodedata
from collections.abc import Iterable

# Scripts that are matched by characters, because spaces do not separate their words: Han, kana and Hangul.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
HAS_UNSPACED = re.compile(f"[{UNSPACED}]")

HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SEPARATORS = re.compile(r"[_.\-]+")

HIDDEN = "***"  # holds no word, so that it matches nothing
MAX_STORED = 500  # characters

_RUN = re.compile(r"[!-~]+")  # of ASCII, since Chinese sets no space around a value
_VALUE = re.compile(r"@|://|\d.*\d|[\w+/=-]{28}")
_QUOTATION = re.compile(r'"[^"]*"|“[^“”]*”')
_SPECIFIC = re.compile(r"^(?!/)(?:.*[/@#$]|\D*\d\D*\d|\W*\d\W*$)")  # not `s3`, `list_files` or `/users`
_ANNOUNCED = re.compile(
    r"""((?:pass(?:word|wd|phrase|code)|pwd|secret|token|api[-_ ]?key|bearer|\bpin|密码|口令|密钥|令牌)"""
    r"""(?:["']?\s?(?:[:=：]|是|为|改为|改成)\s?|\s(?:is|to|as)\s|(?<=bearer)\s|\s?(?=["']|[!-~]*\d)))"""
    r"""(?:"[^"]*"|'[^']*'|[!-~]+)""",
    re.IGNORECASE,
)


def spell_out(identifier: str) -> str:
    """`tickets.getByID` becomes `tickets get By ID`."""
    return _SEPARATORS.sub(" ", HUMP.sub(" ", identifier)).strip()


def normalise(intent: str) -> str:
    """The one spelling that is ranked, cached and learned. Case survives only where it separates words."""
    words = unicodedata.normalize("NFKC", intent).split()
    return " ".join(word if HUMP.search(word) else word.lower() for word in words).rstrip(" .?!。")


def without_values(intent: str) -> str:
    """Without quotations, numbers, addresses and ids, which say which thing is meant but not of what kind."""
    return _RUN.sub(lambda run: "" if _SPECIFIC.search(run[0]) else run[0], _QUOTATION.sub("", intent))


def redact(intent: str, secrets: Iterable[str] = ()) -> str:
    """Hides `secrets`, whatever is announced as a secret, addresses, URLs, long codes and anything with two digits."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) <= len(intent):
            intent = re.sub(re.escape(secret), HIDDEN, intent, flags=re.IGNORECASE)
    # Cut at twice the length, so that the patterns' work is bounded and a value on the edge is still seen whole.
    intent = _ANNOUNCED.sub(rf"\1{HIDDEN}", intent[: 2 * MAX_STORED])
    return _RUN.sub(lambda run: HIDDEN if _VALUE.search(run[0]) else run[0], intent)[:MAX_STORED]
