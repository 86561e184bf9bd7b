"""Where the settings of an entry were written. Only an entry that overrides have changed has origins."""

from typing import TypeAlias

import msgspec


class Origin(msgspec.Struct, frozen=True, array_like=True):
    setting: str  # such as "result.redact.fields"; empty for the entry as it was defined
    value: str  # as JSON, cut short
    where: str  # "file:line"


Origins: TypeAlias = dict[str, dict[str, list[Origin]]]  # by section and name
