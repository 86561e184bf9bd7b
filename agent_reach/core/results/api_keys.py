"""Finds API keys in free text: by the prefix that their issuer gives them, or by the name that they stand under."""

import re
from collections.abc import Iterator

WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"  # also after the \n of JSON that stands inside a text

_PREFIXED = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])",  # AWS
    r"LTAI[A-Za-z0-9]{12,24}",  # Alibaba Cloud
    r"AKID[A-Za-z0-9]{32}",  # Tencent Cloud
    r"AIza[\w-]{35}|ya29\.[\w.-]{30,}|GOCSPX-[\w-]{28}",  # Google
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}",
    r"gl(?:pat|dt|rt|ptt)-[\w.-]{19,}[\w-]",  # GitLab
    r"xox[abeprs]-[A-Za-z0-9-]{20,}|xapp-\d-[A-Za-z0-9-]{20,}",  # Slack
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}",  # Stripe
    r"sk-(?=[\w-]{0,200}?[A-Za-z0-9]{20})[\w-]{20,}",  # OpenAI, Anthropic and many others
    r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    r"(?:hf|npm|gsk|shpat|shpss|dop_v1|lin_api|ntn)_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}|hvs\.[\w-]{24,}",
    r"eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]*",  # a JSON Web Token
    # One whose end was cut off is hidden as far as it goes.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[\w\s+/=:,\\]|-(?!-))*+(?:-----END [A-Z ]{1,40}-----)?",
)
_BY_PREFIX = re.compile(rf"{WORD_START}(?:{'|'.join(_PREFIXED)})", re.ASCII)

_NAME = r"(?:api|access|secret|private|account|app)[ _-]?key|secret|(?:api|access|auth|refresh|private|bot)[ _-]?token"
_VALUE = r"[\w+/.~-]{15,}[\w+/-]={0,2}"
# A bare `token` counts only as a word of its own or a variable's, so that a `page_token` still leads to its page.
_BY_NAME = re.compile(
    rf"(?:(?i:{_NAME}|bearer|authorization: basic|(?<![\w-])token)|_TOKEN|密钥|令牌)"
    rf"(?: is|是|为)?[ :=\"'`]{{0,5}}(?<![A-Za-z_])({_VALUE})",
    re.ASCII,
)
_is_named = re.compile(rf"(?:{_NAME}|^token)$", re.IGNORECASE).search
_is_value = re.compile(_VALUE, re.ASCII).fullmatch
_LONGEST_WORD = re.compile(r"[A-Za-z0-9+]{12,}")
_SHORTEST = 16


def find_api_keys(text: str, key: str) -> Iterator[tuple[int, int]]:
    if len(text) < _SHORTEST:
        return
    yield from (match.span() for match in _BY_PREFIX.finditer(text))
    yield from (match.span(1) for match in _BY_NAME.finditer(text) if _looks_random(match[1]))
    if _is_value(text) and _is_named(key) and _looks_random(text):
        yield 0, len(text)


def _looks_random(value: str) -> bool:
    """Unlike YOUR_API_KEY_GOES_HERE, or a secret's name such as prod-database-2024."""
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and bool(_LONGEST_WORD.search(value))
