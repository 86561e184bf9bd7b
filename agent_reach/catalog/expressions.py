"""JMESPath, the catalog's one expression language, made exact.

The library computes in floats and orders "900.00" before "95.00". Here every fraction is a `Decimal`, two numerals in
text are ordered as the numbers that they spell, and ordering a string against a number gives null.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import jmespath
from jmespath import functions, visitor
from jmespath.exceptions import JMESPathError

from agent_reach.common import exact_json
from agent_reach.common.exact_json import Json

NUMERAL = re.compile(r"[-+]?\d{1,100}(\.\d{1,100})?([eE][-+]?\d{1,3})?")

# In these, every child reads the same value. In any other node only the first does, and the rest read its result.
_SIDE_BY_SIDE = {
    "comparator",
    "and_expression",
    "or_expression",
    "function_expression",
    "multi_select_list",
    "multi_select_dict",
}
# What other languages call the functions that JMESPath has.
_OTHER_NAMES = {
    "length": "len count size",
    "to_string": "str string",
    "to_number": "int float number",
    "avg": "mean average",
    "not_null": "coalesce default",
    "contains": "includes has",
    "sort": "sorted",
}


def is_number(value: Json) -> bool:
    return isinstance(value, (int, Decimal, float)) and not isinstance(value, bool)


def same(left: Json, right: Json) -> bool:
    """JSON equality, in which `true` is not 1."""
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


class _ExactFunctions(functions.Functions):
    def _convert_to_jmespath_type(self, pyobject: str) -> str:
        return "number" if pyobject == "Decimal" else functions.TYPES_MAP.get(pyobject, "unknown")

    def _get_allowed_pytypes(self, types: Any) -> Any:
        allowed, subtypes = super()._get_allowed_pytypes(types)  # type: ignore[misc]
        return _with_decimal(allowed), [_with_decimal(names) for names in subtypes]

    @functions.signature({"types": []})
    def _func_to_number(self, arg: Json) -> Json:
        if isinstance(arg, str) and NUMERAL.fullmatch(arg):
            return Decimal(arg)
        return arg if is_number(arg) else None

    @functions.signature({"types": []})
    def _func_to_string(self, arg: Json) -> str:
        return exact_json.as_text(arg)

    @functions.signature({"types": ["array-number"]})
    def _func_avg(self, arg: Json) -> Json:
        return Decimal(sum(arg)) / len(arg) if arg else None

    @functions.signature({"types": []})
    def _func_type(self, arg: Json) -> str:
        return self._convert_to_jmespath_type(type(arg).__name__)


def _with_decimal(type_names: Any) -> Any:
    return (*type_names, "Decimal") if "float" in type_names else type_names


class Interpreter(visitor.TreeInterpreter):
    def __init__(self) -> None:
        super().__init__(visitor.Options(custom_functions=_ExactFunctions()))

    def visit_comparator(self, node: Any, value: Json) -> Json:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["value"] in ("eq", "ne"):
            return same(left, right) == (node["value"] == "eq")
        if isinstance(left, str) and isinstance(right, str):
            if NUMERAL.fullmatch(left) and NUMERAL.fullmatch(right):
                left, right = Decimal(left), Decimal(right)
        elif not (is_number(left) and is_number(right)):
            return None
        return self.COMPARATOR_FUNC[node["value"]](left, right)

    def visit_literal(self, node: Any, value: Json) -> Json:
        literal = node["value"]
        return exact_json.loads(exact_json.encode(literal)) if isinstance(literal, (float, list, dict)) else literal


_interpreter = Interpreter()


class ExpressionError(ValueError):
    """The expression is at fault, and not the data."""


class Expression:
    """A compiled expression. Both compiling and searching raise `ValueError`."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.tree: Any = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError) as error:
            reason = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
            if "(NUMBER)" in reason:
                reason += ". Write a number in backticks: `5`"
            raise ValueError(f"{text!r} is not a JMESPath expression: {reason}") from None
        except ValueError:
            raise ValueError(f"{exact_json.preview(text)} holds a number with too many digits") from None

    def mistake(self) -> str | None:
        """A function call that fails whatever the data. It compiles, so that a stored catalog still opens."""
        waiting = [self.tree]
        for node in waiting:
            if node["type"] == "function_expression" and (found := _mistake_in_call(node["value"], node["children"])):
                return found
            waiting += [child for child in node["children"] if isinstance(child, dict)]
        return None

    def search(self, data: Json, interpreter: Interpreter = _interpreter) -> Json:
        try:
            return interpreter.visit(self.tree, data)
        except (JMESPathError, TypeError, ArithmeticError) as error:
            if mistake := self.mistake():
                raise ExpressionError(f"{self.text!r} is not valid. {mistake}") from None
            # The library's own message quotes the data, which the reader may not be allowed to see.
            function = getattr(error, "function_name", "an operator")
            raise ValueError(f"{self.text!r} gives {function} a value that it cannot take") from None
        except RecursionError:
            raise ValueError(f"{exact_json.preview(self.text)} has too many steps") from None


def _mistake_in_call(name: str, arguments: list[Any]) -> str | None:
    known: dict[str, Any] = _ExactFunctions.FUNCTION_TABLE
    if name not in known:
        usual = [ours for ours, theirs in _OTHER_NAMES.items() if name.lower() in theirs.split()]
        close = usual or difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7)
        fix = f"Did you mean {close[0]}()?" if close else f"It has: {', '.join(sorted(known))}."
        return f"JMESPath has no function {name[:40]}(). {fix}"
    signature = known[name]["signature"]
    takes_more = signature[-1].get("variadic")
    if len(arguments) < len(signature) or (len(arguments) > len(signature) and not takes_more):
        count = f"{'at least ' * bool(takes_more)}{len(signature)} argument{'s' * (len(signature) > 1)}"
        return f"{name}() takes {count}, and is given {len(arguments)}."
    for position, (wanted, given) in enumerate(zip(signature, arguments, strict=False), 1):
        if wanted["types"] == ["expref"] and given["type"] != "expref":
            return f"Argument {position} of {name}() needs & before it, as in &name."
    return None


class Condition:
    """A map from an expression to the value, or list of values, that it must have."""

    def __init__(self, clauses: Mapping[str, Json]) -> None:
        self.clauses = [
            (Expression(text), wanted if isinstance(wanted, list) else [wanted]) for text, wanted in clauses.items()
        ]

    def unmet(self, data: Json) -> tuple[str, Json] | None:
        """The first expression that lacks its value, with the value that it has: null if it cannot be computed."""
        for expression, wanted in self.clauses:
            try:
                found = expression.search(data)
            except ValueError:
                return expression.text, None
            if not any(same(found, value) for value in wanted):
                return expression.text, found
        return None

    def holds(self, data: Json) -> bool:
        return self.unmet(data) is None


def paths_in(node: Any) -> Iterator[list[str]]:
    """The first one or two names of each path that starts from the value on which `node` is evaluated."""
    children = node["children"]
    if node["type"] == "field":
        yield [node["value"]]
    elif node["type"] == "subexpression" and children[0]["type"] == "field":
        yield [children[0]["value"], *next(paths_in(children[1]), [])[:1]]
    else:
        for child in _on_the_same_value(node):
            yield from paths_in(child)


def may_read(node: Any, name: str) -> bool:
    """Whether `node` can depend on this member of its value: by naming it, or by taking the whole with `@` or `*`."""
    if node["type"] == "field":
        return bool(node["value"] == name)
    return node["type"] in ("current", "identity") or any(may_read(child, name) for child in _on_the_same_value(node))


def _on_the_same_value(node: Any) -> list[Any]:
    children = [child for child in node["children"] if isinstance(child, dict) and node["type"] != "expref"]
    return children if node["type"] in _SIDE_BY_SIDE else children[:1]
