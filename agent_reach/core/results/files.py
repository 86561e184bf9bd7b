"""Finds the files in a result: a connector's own bytes, and base64 that an API has wrapped in JSON.

No value is changed in place.
"""

import re
import string
from collections.abc import Callable
from typing import NamedTuple

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.params.files import FILE_KEYS
from agent_reach.replies import files
from agent_reach.replies.values import bytes_value

_CONTENT_KEYS = frozenset({"content", "contents", "data", "body", "blob", "value", "payload"})
_TYPE_KEYS = ("content_type", "contentType", "mimeType", "mime_type", "media_type", "mediaType")
_is_encoding_key = re.compile(r"(content|body|payload|(content.?)?transfer)?.?encoding|type", re.IGNORECASE).fullmatch
_is_opaque = re.compile(r"token|cursor|next|continu|marker", re.IGNORECASE).search
_is_media_type = re.compile(r"[\w.+-]{1,40}/[\w.+-]{1,100}").match

_LONGEST_DIGEST = 64  # bytes. A hash or a key is of use to a model as it is spelled.
_SHORTEST_FILE = 200  # characters of base64 that nothing labels, if its first bytes show a type
_SHORTEST_UNKNOWN = 1000  # and if they show none. A model could not copy out more than this.

_IN_BASE64 = (string.ascii_letters + string.digits + "+/-_\\").encode()  # with the backslash of a line break
_AS_RUNS = bytes(byte in _IN_BASE64 for byte in range(256))
_STRIDE = 5
_RUN = b"\1" * (_SHORTEST_FILE // _STRIDE)
_says_base64 = re.compile(rb'64(?:(?<=[sS][eE]64)|(?<="b64)|(?<=[bB]64)")').search  # one pass, for every spelling


def may_hold_files(encoded: bytes) -> bool:
    """A quick test of a result's JSON, which every call for a model pays for. If it is false, the result has none."""
    if _says_base64(encoded) or b'"mimeType":' in encoded or b'"contentBytes":' in encoded:
        return True
    return len(encoded) >= _SHORTEST_FILE and _RUN in encoded[::_STRIDE].translate(_AS_RUNS)


class File(NamedTuple):
    data: bytes
    label: str = ""  # the media type that the upstream gave
    is_labelled: bool = True  # whether the upstream says that this is base64, or it only looks it

    @property
    def content_type(self) -> str:
        given = match[0].lower() if (match := _is_media_type(self.label)) else files.UNKNOWN_TYPE
        if (shown := files.type_of(self.data)).startswith("image/"):
            return shown
        if given != files.UNKNOWN_TYPE:  # office documents and many others are zip files, and their label says more
            return given
        return shown or (given if files.text_in(self.data) is None else "text/plain")

    def value(self) -> JsonObject:
        return {"content_type": self.content_type, **bytes_value(self.data)}

    def description(self) -> JsonObject:
        """All that a model is told, but for its ref."""
        return {"content_type": self.content_type, "size": len(self.data)}


def file_in(text: str, key: str = "", holder: JsonObject | None = None) -> File | None:
    """The file that a string spells. `holder` is the object in which it stands under `key`."""
    if text.startswith("data:") and (found := files.from_data_uri(text)):
        return File(*found, is_labelled=False)
    holder = holder or {}
    is_content, is_named = key in _CONTENT_KEYS, files.names_base64(key)
    if not (is_content or is_named or len(text) >= _SHORTEST_FILE):
        return None
    if " " in text or (data := files.from_base64(text)) is None:
        return None
    label = next((holder[name] for name in _TYPE_KEYS if isinstance(holder.get(name), str)), "")
    if key == "base64" and is_file_value(holder):
        return File(data, label or str(holder.get("type", "")))
    if is_content and (_encoding_key(holder) or holder.get("isBase64Encoded") is True):
        return File(data, label)
    if label and (key == "blob" or (key == "data" and holder.get("type") in ("image", "audio"))):  # as MCP has them
        return File(data, label)
    if not (data and files.line_width(text)) or _is_opaque(key):
        return None
    if is_named and (len(data) > _LONGEST_DIGEST or files.type_of(data) or files.text_in(data)):
        return File(data, label)
    is_dense = len(text) >= _SHORTEST_UNKNOWN and text.lower() != text != text.upper()
    return File(data, label, is_labelled=False) if is_dense or files.type_of(data) else None


def is_file_value(value: JsonObject) -> bool:
    return isinstance(value.get("base64"), str) and value.keys() <= FILE_KEYS


def _encoding_key(holder: JsonObject) -> str:
    return next((key for key, value in holder.items() if value in ("base64", "BASE64") and _is_encoding_key(key)), "")


class Unwrapping:
    """A result as a script gets it: text is text, and other bytes are file values.

    `mask` is given all that is decoded, since a line break in base64 can hide a secret from the connector.
    """

    def __init__(self, mask: Callable[[bytes], bytes]) -> None:
        self._mask = mask

    def apply(self, value: Json, key: str = "", holder: JsonObject | None = None) -> Json:
        if isinstance(value, list):
            return [self.apply(item, key) for item in value]
        if isinstance(value, dict):
            return self._members(value)
        if isinstance(value, str) and (file := file_in(value, key, holder)) and self._takes(file):
            return self._form(file._replace(data=self._mask(file.data)))
        return value

    def _members(self, value: JsonObject) -> JsonObject:
        members = {key: self.apply(member, key, value) for key, member in value.items()}
        unwrapped = [key for key, member in value.items() if isinstance(member, str) and members[key] is not member]
        if unwrapped == ["base64"] and is_file_value(value):
            return self._merged(members.pop("base64"), members)
        if unwrapped and (encoding := _encoding_key(value)):
            for key in _CONTENT_KEYS.intersection(unwrapped):
                if "text" in members[key]:
                    members[key], members[encoding] = self._plain(members[key]), "text"
        return members

    def _takes(self, file: File) -> bool:
        """A script may have to send on, just as it came, a string that only looks like a file."""
        return file.is_labelled

    def _form(self, file: File) -> JsonObject:
        text = files.text_in(file.data)
        return file.value() if text is None else file.description() | {"text": text}

    def _plain(self, form: JsonObject) -> Json:
        return form["text"]

    def _merged(self, form: JsonObject, others: JsonObject) -> JsonObject:
        form.update({key: value for key, value in others.items() if key == "name"})
        return form


class Withholding(Unwrapping):
    """A result as a model gets it. `withheld` has each file, with the description that stands in its place."""

    def __init__(self, mask: Callable[[bytes], bytes]) -> None:
        super().__init__(mask)
        self.withheld: dict[int, tuple[File, JsonObject]] = {}  # by the description's identity

    def _takes(self, file: File) -> bool:
        return True

    def _form(self, file: File) -> JsonObject:
        text = files.text_in(file.data)
        form = file.description() | {"ref": None} | ({} if text is None else {"text": text})
        self.withheld[id(form)] = file, form
        return form

    def _plain(self, form: JsonObject) -> Json:
        del self.withheld[id(form)]
        return form["text"]
