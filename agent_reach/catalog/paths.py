"""Field paths as a catalog writes them: `user.name`, `items[].id`, `labels."app.io/name"`, `prices.*.amount`."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from agent_reach.common.exact_json import dumps

Path: TypeAlias = tuple[str, ...]

ANY_KEY = "*"
_ARRAYS = r"(?:\[\*?\])*"  # may be written, and mean nothing: a path passes through every array
_KEY = r'"[^"]+"|[^\s.,"\[\]*](?:[^.,"\[\]*]*[^\s.,"\[\]*])?|\*'
_PATH = re.compile(rf"(?:\[\*?\]\.)?(?:{_KEY}){_ARRAYS}(?:\.(?:{_KEY}){_ARRAYS})*")
_PLAIN_KEY = re.compile(r"[A-Za-z_]\w*|\*", re.ASCII)


def parse_path(text: str) -> Path:
    if not _PATH.fullmatch(text):
        raise ValueError(
            f'{text!r} is not a field path. Write one path an item, such as id, user.name or labels."app.io/name". '
            "A path passes through arrays by itself, and * stands for a whole key."
        )
    return tuple(key.strip('"') for key in re.findall(_KEY, re.sub(r"\[\*?\]", "", text)))


def spell(keys: Iterable[str | int]) -> str:
    """A path in JMESPath's syntax."""
    return "".join(
        f"[{key}]" if isinstance(key, int) else f".{key if _PLAIN_KEY.fullmatch(key) else dumps(key)}" for key in keys
    ).removeprefix(".")
