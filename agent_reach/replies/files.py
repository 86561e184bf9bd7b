"""What bytes are, told from the bytes themselves, and the spellings of base64."""

import base64
import binascii
import re
from contextlib import suppress

UNKNOWN_TYPE = "application/octet-stream"

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]",
    "audio/ogg": rb"OggS\0",
    "audio/flac": rb"fLaC[\0\x80]",
    "application/pdf": rb"%PDF-\d",
    "application/zip": rb"PK\x03\x04",
    "application/gzip": rb"\x1f\x8b\x08",
}
_TYPES = list(_SIGNATURES)
_signed = re.compile(b"|".join(b"(%b)" % each for each in _SIGNATURES.values()), re.DOTALL).match
_has_control = re.compile(rb"[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]").search  # other than those that lay out and colour text
_DATA_URI = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w-]+=[\w.-]+)*;base64,")
_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def type_of(data: bytes) -> str:
    """The media type that a file's first bytes show, or nothing."""
    return _TYPES[(match.lastindex or 0) - 1] if (match := _signed(data)) else ""


def text_in(data: bytes) -> str | None:
    """The text, if the bytes are beyond doubt text. It encodes back to the very same bytes."""
    try:
        return None if type_of(data) or _has_control(data) else data.decode()
    except UnicodeError:
        return None


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes | None:
    """Takes either alphabet, with or without padding and line breaks."""
    with suppress(ValueError):
        return binascii.a2b_base64(text, strict_mode=True)  # with no copy of what may be megabytes
    joined = "".join(text.split()).translate(_STANDARD_ALPHABET)
    with suppress(ValueError):
        return binascii.a2b_base64(joined + "=" * (-len(joined) % 4), strict_mode=True)
    return None


def from_data_uri(text: str) -> tuple[bytes, str] | None:
    """The bytes and their media type, which may be empty."""
    if (match := _DATA_URI.match(text)) and (data := from_base64(text[match.end() :])) is not None:
        return data, match[1] or ""
    return None


def line_width(text: str) -> int:
    """The length of each line but a shorter last one, as encoders wrap base64. Zero for any other layout."""
    lines = text.split() or [""]
    width = len(lines[0])
    return width if len(lines[-1]) <= width and all(len(line) == width for line in lines[:-1]) else 0


# A name such as `content_base64`, `base64Data` or `b64_json`.
names_base64 = re.compile(r"^b(?:ase)?64|b(?:ase)?64(?:_?encoded)?$|^contentBytes$", re.IGNORECASE).search
