"""Finds secrets in what an upstream sends back: plain or in base64, in UTF-8, -16 or -32, and escaped for a URL, JSON
or XML.

The less a secret looks like ordinary data, the more places it is looked for in, so that results are not mangled:

- A long one is masked wherever it stands.
- A short one, such as `hunter2`, is masked where it is a whole word.
- One that could be any word or number, such as `test`, is masked where it is shown as a credential, and in errors.
"""

import base64
import html
import json
import re
import string
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json
from agent_reach.connectors.base import Credential
from agent_reach.replies.values import bytes_value

MASK = "[credential]"
LONG = 8  # characters; a shorter text turns up inside other words by chance
_SHORTEST_IN_ERRORS = 4

_could_be_data = re.compile(r".{0,4}|[A-Z]?[a-z]+|[A-Z]+|[\d.]+", re.DOTALL).fullmatch
_CREDENTIAL_NAMES = "authorization|credentials?|password|passwd|pwd|secret|token|(?:api|access).?key"
_PUNCTUATION = re.compile("[^A-Za-z0-9]")
_START, _END = "(?<![A-Za-z0-9])", "(?![A-Za-z0-9])"
_WIDE_ENCODINGS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")

_ALPHANUMERIC = string.ascii_letters + string.digits
_HEX = "(?i:{})".format("|".join(f"{ord(each):x}" for each in _ALPHANUMERIC))
_DECIMAL = "|".join(str(ord(each)) for each in _ALPHANUMERIC)
_ESCAPED_ALPHANUMERIC = re.compile(rf"(?:\\{{1,4}}u00|%)({_HEX})|&#[xX]0*({_HEX});|&#0*({_DECIMAL});")
# Signs that a secret may be there without its letters in a row. Each starts with a literal, which is quick to scan for.
_DISGUISES = [
    (start.encode(), re.compile(re.escape(start).encode() + rest.encode()).search)
    for start, rest in [
        ("\\u00", f"(?:00|{_HEX})"),
        ("%", _HEX),
        ("&#", f"(?:[xX]0*{_HEX}|0*(?:{_DECIMAL}));"),
        ("\0", ""),
        ('"base64":', ""),
    ]
]


class Echoes:
    def __init__(self, *secrets: str, wholes: Collection[str] = (), names: Collection[str] = ()) -> None:
        """`wholes` are masked as they are, whatever their length. A secret is sent after one of `names`."""
        self._long = {secret for secret in secrets if len(secret) >= LONG}
        self._ordinary = {secret for secret in secrets if 0 < len(secret) < LONG and _could_be_data(secret)}
        self._short = set(filter(None, secrets)) - self._long - self._ordinary
        self._anywhere = {*self._long, *wholes, *(text for secret in self._long for text in _in_base64(secret))}
        self._words = self._short | {base64.b64encode(secret.encode()).decode() for secret in self._short}
        self._names = {name.strip() for name in names if name.strip()}
        # Most escaping leaves letters and digits alone.
        spellings = self._anywhere | self._words | self._ordinary
        self._traces = {max(_PUNCTUATION.split(text), key=len).encode() for text in spellings}

    def may_be_in(self, data: bytes) -> bool:
        """A quick test of UTF-8 text or JSON. If it is false, `data` holds no secret."""
        if any(map(data.__contains__, self._traces)):
            return True
        return any(start in data and search(data) for start, search in _DISGUISES)

    def mask(self, value: Json, is_error: bool = False, name: str = "") -> Json:
        """`value` must be decoded as far as it ever will be, and not yet cut short. `name` is its header's, if any."""
        return self._mask_value(value, name, is_error) if self.may_be_in(exact_json.encode(value)) else value

    def mask_text(self, text: str, is_error: bool = False) -> str:
        if not self.may_be_in(text.encode(errors="replace")):
            return text
        text = self._substitute(text, is_error)
        if "\0" in text:
            for secret, mask in self._wide_spellings:
                text = text.replace(secret, mask)
        unescaped = _ESCAPED_ALPHANUMERIC.sub(_unescaped, text)
        if unescaped != text and (masked := self._substitute(unescaped, is_error)) != unescaped:
            return masked
        return text

    def mask_bytes(self, data: bytes, is_error: bool = False) -> bytes:
        if not self.may_be_in(data):
            return data
        return self.mask_text(data.decode(errors="surrogateescape"), is_error).encode(errors="surrogateescape")

    def is_in_lower_case(self, text: str) -> bool:
        """Whether a header's name, whose case is lost, holds a secret."""
        return any(secret.lower() in text for secret in self._long)

    def _mask_value(self, value: Json, key: str, is_error: bool) -> Json:
        if isinstance(value, dict):
            return {
                self.mask_text(name): self._mask_value(member, name, is_error or name in ("error", "errors"))
                for name, member in self._with_bytes_masked(value).items()
            }
        if isinstance(value, list):
            return [self._mask_value(member, key, is_error) for member in value]
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        text = str(value)
        if text in self._long or (text in self._ordinary and self._is_credential_name(key)):
            return MASK
        return self.mask_text(value, is_error) if isinstance(value, str) else value

    def _with_bytes_masked(self, members: dict[str, Json]) -> dict[str, Json]:
        """Bytes that are no text travel as `base64`, which would be unreadable with a mask in it."""
        try:
            data = base64.b64decode(members.get("base64") or "", validate=True)
        except (TypeError, ValueError):
            return members
        if (masked := self.mask_bytes(data)) == data:
            return members
        return members | {key: member for key, member in bytes_value(masked).items() if key in members}

    def _substitute(self, text: str, is_error: bool) -> str:
        for pattern in self._patterns_for_errors if is_error else self._patterns:
            text = pattern.sub(_masked, text)
        return text

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """These patterns are slow to compile, and are needed only once an upstream does echo a secret."""
        blank = r"""(?:[\s"'\\+]|%20){0,6}"""
        schemes = _any_of(map(re.escape, ["bearer", *self._names]))
        label = rf"(?i:{self._credential_name}{blank}(?:[:=>]|%3[ad])|{schemes}(?=[ +%])){blank}"
        shapes = [
            (self._anywhere, "", ""),
            (self._words, rf"(?:{_START}|(?<=%[0-9A-Fa-f]{{2}})|(?<=\\[nrt]))", _END),
            (self._ordinary, f"(?P<label>{label})", _END),
        ]
        return [re.compile(before + _spelled(texts) + after) for texts, before, after in shapes if texts]

    @cached_property
    def _patterns_for_errors(self) -> list[re.Pattern[str]]:
        words = {secret for secret in self._ordinary if len(secret) >= _SHORTEST_IN_ERRORS}
        return [*self._patterns, *([re.compile(rf"(?<![\w-]){_spelled(words)}(?![\w-])")] if words else [])]

    @cached_property
    def _credential_name(self) -> str:
        return _any_of([_CREDENTIAL_NAMES, *(_START + re.escape(name) for name in self._names)])

    def _is_credential_name(self, key: str) -> bool:
        return bool(re.search(f"{self._credential_name}$", key, re.IGNORECASE))

    @cached_property
    def _wide_spellings(self) -> list[tuple[str, str]]:
        """Each secret and the mask, as wide text that was read as UTF-8."""

        def misread(text: str, encoding: str) -> str:
            return text.encode(encoding).strip(b"\0").decode(errors="surrogateescape")

        secrets = self._long | self._short
        return [(misread(each, wide), misread(MASK, wide)) for each in secrets for wide in _WIDE_ENCODINGS]


class CredentialEchoes(Echoes):
    """Finds `credential` and the `recent` ones that it replaced, in each form in which they are sent."""

    def __init__(self, credential: Credential, recent: tuple[Credential, ...] = ()) -> None:
        known = {part for each in (credential, *recent) for part in (each, *each.also)}
        super().__init__(
            *(each.secret for each in known),
            wholes=[basic_token(each) for each in known if each.kind == "basic"],
            names=[name for each in known for name in (each.name, each.prefix.rstrip("=:"))],
        )


echoes_of = lru_cache(maxsize=1024)(CredentialEchoes)


def basic_token(credential: Credential) -> str:
    """The user and the password, as HTTP's basic authentication sends them."""
    return base64.b64encode(f"{credential.name}:{credential.secret}".encode()).decode()


def _masked(found: re.Match[str]) -> str:
    return (found["label"] if found.re.groupindex else "") + MASK


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[3]) if escape[3] else int(escape[1] or escape[2], 16))


def _in_base64(text: str) -> Iterator[str]:
    """The base64 spellings of `text`: alone, and at each of three offsets inside a longer text."""
    secret = text.encode()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(secret).decode()
        for offset, shared in enumerate((0, 2, 3)):
            yield encode(bytes(offset) + secret).decode()[shared : (offset + len(secret)) * 4 // 3]


def _spelled(texts: Iterable[str]) -> str:
    longest_first = sorted(texts, key=len, reverse=True)
    return _any_of(_PUNCTUATION.sub(lambda mark: _escaped(mark[0]), text) for text in longest_first)


def _escaped(character: str) -> str:
    code = ord(character)
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    in_json = {json.dumps(character)[1:-1], f"\\u{code:04x}"}
    plain = {character, html.escape(character), *in_json, *{" ": ["+"], "'": ["&apos;"]}.get(character, [])}
    # JSON inside JSON doubles its backslashes.
    escaped = [rf"\\{{0,3}}{_any_of(map(re.escape, sorted(plain, key=len, reverse=True)))}"]
    return f"(?i:{_any_of([in_url, f'&#0*{code};', f'&#x0*{code:x};', *escaped])})"


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"
