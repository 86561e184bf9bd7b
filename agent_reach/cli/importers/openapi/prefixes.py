"""The word that goes before a key in the Authorization header. OpenAPI has no field for it, so documents use prose."""

import re

_WORD = r"[A-Za-z][\w-]{1,30}"
_QUOTE = "[\"'`‘’“”*]"
_STAND_IN = r"(?:[<{\[$]|(?i:your|xxx)|[A-Z]+_[A-Z_]+)"
_SAYINGS = [
    re.compile(pattern)
    for pattern in (
        rf"(?i:prefix|prepend|preced|start|begin|word)[^.]{{0,40}}?{_QUOTE}({_WORD}):? ?{_QUOTE}",  # prefix "token"
        rf"{_QUOTE}({_WORD}):? ?{_QUOTE}+,? (?i:prefix|followed by|\[space\]|before|in front)",  # a "Token" prefix
        rf"Authorization: ?({_WORD} (?:\w+=)?)(?:{_STAND_IN}|\w*\d)",  # Authorization: GenieKey 1a2b
        rf"(?:^|{_QUOTE}|: |(?i:format) )({_WORD} (?:\w+=)?){_STAND_IN}",  # `SSWS {token}`
    )
]
_ORDINARY = {"authorization", "header", "the", "enter", "use", "paste", "provide", "put", "send", "set", "get", "see"}
_USUAL = re.compile(r"\b(Bearer|Bot)(?![a-z])|\b(bearer)(?![a-z])")


def authorization_prefix(scheme_name: str, description: str) -> str:
    """Empty if the document does not tell."""
    for saying in _SAYINGS:
        for found in saying.findall(description):
            if found.split()[0].lower() not in _ORDINARY:
                return str(found if found[-1] in " =" else f"{found} ")
    usual = _USUAL.search(f"{scheme_name} {description}")
    return f"{usual[0].title()} " if usual else ""
