"""Where the sandbox's Python differs from the one that models write: what is made up for, and how to fix the rest."""

import re
import textwrap
from typing import NamedTuple

MODULES = "asyncio, base64, collections, csv, datetime, decimal, functools, hashlib, itertools, json, math, random, re"

# Each goes before a script that has its name.
_PRELUDES = {
    "asyncio": "import asyncio",
    "json": "import json",
    "math": "import math",
    "re": "import re",
    "Counter": "from collections import Counter",
    "defaultdict": "from collections import defaultdict",
    "Decimal": "from decimal import Decimal",
    # A generator expression is a list here.
    "_first": """
def _first(items, *default, _next=next, _iter=iter):
    return _next(_iter(items), *default)""",
    "isinstance": """
import decimal
def isinstance(value, kinds, _is=isinstance, _decimal=decimal):
    return _is(value, kinds) or (_is(value, _decimal.Decimal) and _is(0.5, kinds))""",
    "gather": """
import asyncio
async def gather(*calls, return_exceptions=False):
    async def caught(call):
        try:
            return await call
        except Exception as error:
            return error
    return await asyncio.gather(*([caught(call) for call in calls] if return_exceptions else calls))""",
    "_dumps": """
import json, decimal
def _dumps(value, default=None, _json=json, _decimal=decimal, **options):
    def other(each):
        if isinstance(each, _decimal.Decimal):
            return float(each) if _decimal.Decimal(repr(float(each))) == each else str(each)
        return default(each) if default else _json.loads(_json.dumps(each))
    return _json.dumps(value, default=other, **options)""",
}
_NAMED = re.compile(rf"\b(?:{'|'.join(_PRELUDES)})\b")

_STAND_INS = {
    r"json\.dumps\(": "_dumps(",
    r"asyncio\.gather\(": "gather(",
    r"next\((?!\s*[\w.]+\s*[,)])": "_first(",  # but of no variable, whose items must not start over
    # A sum that starts from an integer can take both floats and Decimals.
    r"0\.0(?![\w.])": "0",
    r"defaultdict\(float\)": "defaultdict(int)",
    r"from __future__ import annotations": "",
}
# Comments and strings are matched so that nothing within them is. One that is left open runs to its end, once.
_TOKEN = re.compile(
    r"""\#.*|('''|\"\"\")(?s:\\.?|(?!\1).)*+\1?|(['"])(?:\\(?s:.)?|(?!\2).)*+\2?|(?<![\w.])(?:"""
    + "|".join(f"({pattern})" for pattern in _STAND_INS)
    + ")"
)
_BY_GROUP = dict(enumerate(_STAND_INS.values(), 3))
_REFERENCE = re.compile(r"""\b(?:call|pages)\b(?:\(\s*(['"])([\w.-]+)\1\s*[,)])?""")

_NAMED_TEXT = re.compile(r"""\b([\w-]{1,64})['"]?\s*[:=]\s*(['"])((?:(?!\2).){1,4096})\2""")

_NO_WAY_OUT = "A script has no files, network or environment. Use await call(name, params)."
_FIXES = [
    (re.compile(pattern), fix)
    for pattern, fix in {
        r"coroutine|can't be awaited|'await' outside": "Put await before call, pages and fetch, and nowhere else.",
        r"cannot suspend": "Check the names used here. Make calls in a loop or a comprehension, not in a key or map.",
        r"Decimal' and 'float|float' and 'decimal": 'Results have exact Decimals. Write Decimal("1.5"), or float(x).',
        r"convert type 'decimal": "Results have exact Decimals. Write float(x).",
        r"'list' object is not an iterator": "Wrap it in iter().",
        r"callable replacement": "Loop over re.finditer, or give a replacement string.",
        r"named 'reach|name '(call_tool|reach_\w+)'": "call, pages and fetch are there already, with no import.",
        r"name '(datetime|timedelta|timezone|date)'": "Write from datetime import date, datetime, timedelta, timezone.",
        r"unexpected token `$": "Send the code alone, with no Markdown around it.",
        r"Decimal is not JSON": "Pass default=float.",
        r"Permission denied|not supported in this environment": _NO_WAY_OUT,
        r"named '(socket|ssl|requests|httpx|aiohttp|http|subprocess|shutil|urllib\.request)": _NO_WAY_OUT,
        r"named 'urllib": "Pass values as they are, because parameters are encoded for you. Split a URL with re.",
        r"named '(operator|heapq)": "Use sorted(items, key=lambda item: ...).",
        r"named 'io'": "Give csv a list of lines: text.splitlines().",
        r"^ModuleNotFoundError": f"The modules are {MODULES}, statistics and time.",
        r"OrderedDict": "Use a dict, which keeps its order.",
        r"'utcnow'": "Use datetime.now(timezone.utc).",
        r"offset-naive and offset-aware": "Use datetime.now(timezone.utc), and give other times a zone too.",
        r"module 'asyncio' has no": "Use asyncio.gather, which makes a few calls at a time.",
        r"module 'sys' has no attribute 'exit|name '(exit|quit)'": "End early with return and the result.",
        r"support yield": "Build a list and return it.",
        r"'del' statement": "Use pop.",
        r"subclassing '": "Raise ValueError or RuntimeError, and use dicts and lists as they are.",
        r"name '(true|false|null)'": "Write True, False and None.",
        r"^NameError": "Define or import it: nothing is kept between scripts. Run a capability with await call(name).",
        r"'dict' object has no attribute": 'Results are dicts and lists: write item["name"].',
        r"'NoneType' object": 'A value is null. Test for it, or write (item["name"] or {}).',
        r"^KeyError|indices must be": "Look at the data's shape by returning one item, or use get.",
        r"^MemoryError": "Keep only the fields that you need, and work on less at a time.",
        r"^RecursionError": "Use a loop.",
        r"^TimeoutError": "Look for a loop that never ends, or do less in one script.",
        r"^NotImplementedError|^ImportError|^AttributeError": "This is a subset of Python. Write it more plainly.",
    }.items()
]


class Program(NamedTuple):
    source: str
    first_line: int  # where the script's own code begins

    def line_of(self, source_line: int) -> int:
        """Zero for a line of the prelude."""
        return max(source_line - self.first_line + 1, 0)


def program_of(code: str) -> Program:
    if code.lstrip("\r\n").startswith((" ", "\t")):
        code = textwrap.dedent(code)
    code = _TOKEN.sub(lambda token: _BY_GROUP.get(token.lastindex or 0, token[0]), code)
    prelude = "".join(f"{_PRELUDES[name]}\n" for name in sorted(set(_NAMED.findall(code))))
    return Program(prelude + code, prelude.count("\n") + 1)


def capabilities_in(code: str) -> set[str]:
    """Those that the code names in its calls. An empty name stands for any that it does not spell out."""
    return {reference[2] or "" for reference in _REFERENCE.finditer(code)}


def named_texts_in(code: str) -> list[dict[str, str]]:
    """Each string that the code assigns to a name, or gives as a keyword or under a key."""
    return [{name: text} for name, _, text in _NAMED_TEXT.findall(code)]


def fix_for(error: str) -> str:
    """`error` is an exception's type and message."""
    return next((fix for pattern, fix in _FIXES if pattern.search(error)), "Correct the script.")
