"""A declared statement, with `:name` where a value belongs, and a statement that a model wrote.

No value ever becomes part of a declared statement's text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.common.failure import invalid_params
from agent_reach.common.problems import suggest
from agent_reach.connectors.sql.values import bound
from agent_reach.templates import ABSENT, Placeholder, Scope

Dialect: TypeAlias = Literal["sqlite", "postgresql", "mysql"]

MAX_VALUES = 30_000  # every database takes this many

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_QUOTED = {
    "sqlite": r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""",
    "postgresql": r"""\be'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|(?<!\w)(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)""",
    "mysql": r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""",
}
_OPENING = {"sqlite": r"""['"`\[]""", "postgresql": r"""['"]|(?<!\w)\$(?:[^\W\d]\w*)?\$""", "mysql": r"""['"`]"""}
_LINE_COMMENT = {"sqlite": "--", "postgresql": "--", "mysql": r"(?:--(?=\s)|\#)"}
_FOREIGN_MARKER = {"sqlite": r"\?|[@$]\w+", "postgresql": r"\$\d+", "mysql": r"\?"}
_TOKENS = {
    dialect: re.compile(
        rf"""(?P<comment>{_LINE_COMMENT[dialect]}[^\n]*|/\*.*?\*/)
        |(?P<quoted>{_QUOTED[dialect]})
        |(?P<unclosed>/\*|{_OPENING[dialect]})
        |(?P<negated>\bnot\s+)?\bin\s*(?P<bracket>\(\s*)?:(?P<members>{_NAME})(?(bracket)\s*\))
        |(?<![:\w]):(?P<name>{_NAME})(?P<null_test>(?=\s+is\s+(?:not\s+)?null\b))?
        |(?P<foreign>{_FOREIGN_MARKER[dialect]}|\{{{_NAME}\}}|%\({_NAME}\)s)
        |(?P<word>[\w$]+)|\S""",
        re.VERBOSE | re.IGNORECASE | re.DOTALL,
    )
    for dialect in _QUOTED
}
# `in ()` and `not in ()`, which only SQLite can spell.
_IN_NOTHING = {
    "sqlite": ("in ()", "not in ()"),
    "postgresql": ("= any('{}')", "<> all('{}')"),
    "mysql": ("in (select null from dual where false)", "not in (select null from dual where false)"),
}
# These would outlast the call, on a connection that the next caller uses.
_SESSION_VERBS = frozenset(
    {"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "set", "use", "attach", "lock", "pragma"}
)
# A read-only transaction lets through many other statements, such as FLUSH, KILL, REINDEX and COPY to a file.
_READING_VERBS = frozenset(
    {"(", "select", "with", "values", "table", "show", "describe", "desc", "explain", "checksum", "call"}
)
_EXECUTABLE_COMMENT = re.compile(r"/\*M?!(.*?)\*/", re.DOTALL)  # MySQL runs what is inside

_AD_HOC_VERBS = _READING_VERBS - {"call", "checksum"}
# Sought in the whole text, quotes too, since a server's settings decide where a quoted text ends.
_REACHES_OUTSIDE = {
    "sqlite": r"\b(load_extension|fts3_tokenizer)\b",
    "mysql": r"into(?=(?:(?!into).)*(?:out|dump)file)|load_file|/\*M?!",
    "postgresql": r"""\bU&"|\b(
        pg_(terminate|cancel)_backend|pg_reload_conf|pg_rotate_logfile|pg_promote|pg_switch_wal|pg_wal_replay_\w+
        |pg_(create|drop|copy)_\w+|pg_backup_\w+|pg_logical_(emit|slot_get)\w+|pg_replication_\w+_advance
        |pg_stat\w*_reset\w*|pg_read_(binary_)?file|pg_ls_\w+|pg_file_\w+|lo_(im|ex)port|dblink\w*
        |query_to_xml\w*|ts_stat|ts_rewrite
    )(?="?\s*(?:\(|/\*|--))""",
}


@dataclass(frozen=True)
class _Slot:
    placeholder: Placeholder
    is_list: bool = False
    negated: bool = False
    is_null_test: bool = False


class Statement:
    """Raises `ValueError` unless the text is one statement whose every `:name` is in `parameters`."""

    def __init__(self, text: str, dialect: Dialect, parameters: JsonObject) -> None:
        self._dialect, self._parameters = dialect, parameters
        tokens = _one_statement(list(_tokens(text, dialect)))
        self.verb = verb = tokens[0][0].lower()
        first = next((token for token in tokens if token[0].lower() not in ("(", "explain")), tokens[0])
        self.in_place_of_verb = first["name"]  # the parameter that stands there, if one does
        self.not_reading = _not_reading(text, tokens, dialect)
        if verb in _SESSION_VERBS:
            raise ValueError(f"{verb.upper()} would change the connection for later calls, so it cannot be used.")
        self._parts: list[str | _Slot] = []
        end = 0
        for token in tokens:
            if token["foreign"]:
                whole = " For SQL that a model writes, use read_only_sql." * (len(tokens) == 1)
                raise ValueError(f"Write a parameter as :name, not as {token[0]}.{whole}")
            if name := token["name"] or token["members"]:
                slot = _Slot(
                    Placeholder(name), bool(token["members"]), bool(token["negated"]), token["null_test"] == ""
                )
                if not slot.placeholder.reads_context and slot.placeholder.root not in parameters:
                    raise ValueError(f":{name} is not a parameter in `input`. {suggest(name, parameters)}")
                self._parts += [text[end : token.start()], slot]
                end = token.end()
        self._parts.append(text[end : tokens[-1].end()])
        used = {part.placeholder.root for part in self._parts if isinstance(part, _Slot)}
        _check_none_is_quoted(tokens, set(parameters) - used)

    def bind(self, scope: Scope) -> tuple[str, list[Json]]:
        """The text with the database's own markers, and their values. An absent parameter is NULL."""
        values: list[Json] = []
        numbered: dict[str, str] = {}
        pieces = []
        for part in self._parts:
            if isinstance(part, str):
                pieces.append(part)
                continue
            name, value = part.placeholder.name, part.placeholder.look_up(scope)
            value = None if value is ABSENT else bound(name, value, self._parameters.get(name))
            if part.is_list:
                pieces.append(self._membership(part, value, values))
            elif self._dialect != "postgresql":
                pieces.append(self._marker(value, values))
            elif part.is_null_test:
                # PostgreSQL infers no type from `:q is null`, and would refuse the usual optional filter.
                pieces.append(self._marker(None if value is None else "", values) + "::text")
            else:
                # One number for one name, so that GROUP BY recognises a selected expression.
                pieces.append(numbered.get(name) or numbered.setdefault(name, self._marker(value, values)))
        return "".join(pieces), values

    def _membership(self, slot: _Slot, value: Json, values: list[Json]) -> str:
        members = value if isinstance(value, list) else [value]
        if len(values) + len(members) > MAX_VALUES:
            raise invalid_params(f"{slot.placeholder.name}: a statement takes at most {MAX_VALUES} values.")
        if not members:
            return _IN_NOTHING[self._dialect][slot.negated]
        return f"{'not ' * slot.negated}in ({', '.join(self._marker(member, values) for member in members)})"

    def _marker(self, value: Json, values: list[Json]) -> str:
        values.append(value)
        return f"${len(values)}" if self._dialect == "postgresql" else "?"


class AdHocStatement:
    """One that a model wrote. Raises `ValueError` unless it is one statement that reads.

    The server is what refuses a write. This refuses what a read-only transaction lets through, and words it better.
    """

    def __init__(self, text: str, dialect: Dialect) -> None:
        if "\0" in text:
            raise ValueError("A statement cannot hold a NUL character.")
        tokens = _one_statement(list(_tokens(text, dialect)))
        self.verb = tokens[0][0].lower()
        self.text = text[: tokens[-1].end()]
        self.words = {token[0].strip('"`[]').lower() for token in tokens}
        if refused := _not_reading(text, tokens, dialect) or (self.verb not in _AD_HOC_VERBS and self.verb.upper()):
            raise ValueError(f"This is read-only, so it cannot use {refused[:50]}. Write a SELECT.")
        if found := re.search(_REACHES_OUTSIDE[dialect], text, re.IGNORECASE | re.DOTALL | re.VERBOSE):
            raise ValueError(f"This only reads tables, so it cannot use {found[0].upper()}.")
        depths = list(accumulate((token[0] == "(") - (token[0] == ")") for token in tokens))
        if depths[-1] or min(depths) < 0:
            raise ValueError("Its parentheses do not match.")


def _tokens(text: str, dialect: Dialect) -> Iterator[re.Match[str]]:
    for token in _TOKENS[dialect].finditer(text):
        if token["unclosed"]:
            raise ValueError(f"The {token[0]} at character {token.start() + 1} is never closed.")
        if not token["comment"]:
            yield token


def _one_statement(tokens: list[re.Match[str]]) -> list[re.Match[str]]:
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    if not tokens or any(token[0] == ";" for token in tokens):
        raise ValueError("Give exactly one statement.")
    return tokens


def _not_reading(text: str, tokens: list[re.Match[str]], dialect: Dialect) -> str:
    """The part of a statement that makes it more than a read, if any. The server checks what its functions do."""
    words = [token[0].lower() for token in tokens]
    if dialect == "mysql":
        if _EXECUTABLE_COMMENT.search(text, 0, tokens[0].start()):
            return "an executable comment before its first word"
        hidden = " ".join(_EXECUTABLE_COMMENT.findall(text)).lower()
        if {("into", "outfile"), ("into", "dumpfile")} & {*pairwise(words)} or re.search("(out|dump)file", hidden):
            return "INTO a file"
        if words[0] == "analyze" and words[1:2] in (["select"], ["with"], ["format"]):
            return ""  # MariaDB's EXPLAIN ANALYZE
    if dialect == "sqlite" and words[0] == "explain" and "pragma" in words[1:4]:
        return "PRAGMA"  # which acts as it is compiled, even under EXPLAIN
    return "" if words[0] in _READING_VERBS else words[0].upper()


def _check_none_is_quoted(tokens: list[re.Match[str]], unbound: set[str]) -> None:
    """`like '%:q%'` is valid SQL, which quietly ignores the parameter."""
    for token in tokens:
        for name in re.findall(r"[:{](\w+)", token["quoted"] or ""):
            if name in unbound:
                raise ValueError(f"{name} is inside quotes, where it is only text. Write :{name} outside them.")
