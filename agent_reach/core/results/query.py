"""JMESPath from a caller, with a bound on both its work and the size of what it builds.

Steps alone are no bound: `[@,@]|[@,@]|...` doubles a value in three steps. A value can only grow, or be read in one
step, as an operand of a function, a comparison or a multi-select. So each such operand is paid for by its size as JSON,
before it is used.
"""

from decimal import Decimal
from typing import Any

from agent_reach.catalog.expressions import Expression, Interpreter
from agent_reach.common.exact_json import Json, encode

MAX_LENGTH = 1000
_SPARE_STEPS = 200_000
_BYTES_A_STEP = 5
_SPARE_BYTES = 1_000_000
_OPERAND_BYTES_A_BYTE = 4
_LARGEST_EXPONENT = 1000
_CONSUMERS = frozenset({"function_expression", "comparator", "multi_select_list", "multi_select_dict"})


class _Metered(Interpreter):
    def __init__(self, size: int) -> None:
        super().__init__()
        self._steps_left = _SPARE_STEPS + size // _BYTES_A_STEP
        self._bytes_left = _SPARE_BYTES + _OPERAND_BYTES_A_BYTE * size
        self._parent = ""

    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Json:
        self._pay(steps=1)
        parent, self._parent = self._parent, node["type"]
        value = super().visit(node, *args)
        self._parent = parent
        if node["type"] == "expref" and parent == "function_expression":
            return value
        if parent in _CONSUMERS or node["type"] == "literal":
            self._pay(size=len(encode(value)))
        elif node["type"] in ("flatten", "slice") and value:
            self._pay(size=len(value))
        return value

    def visit_function_expression(self, node: Any, value: Json) -> Json:
        arguments = [self.visit(child, value) for child in node["children"]]
        match node["value"], arguments:
            case "join", [str(separator), list(parts)]:
                self._pay(size=len(separator) * len(parts))
            case "ceil" | "floor", [Decimal() as number] if number.adjusted() > _LARGEST_EXPONENT:
                raise OverflowError
            case _, [list(items), *_]:
                self._pay(steps=len(items) // 8)
        return self._functions.call_function(node["value"], arguments)  # type: ignore[attr-defined]

    def _pay(self, *, steps: int = 0, size: int = 0) -> None:
        self._steps_left -= steps
        self._bytes_left -= size
        if self._steps_left < 0 or self._bytes_left < 0:
            raise ValueError(
                "the expression takes too much work. Take a slice first, as in items[:1000], or ask for less"
            )


def query(text: str, value: Json, size: int) -> Json:
    """Searches a value whose JSON takes `size` bytes. Raises `ValueError`, with the cause."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    expression = Expression(text)
    if mistake := expression.mistake():  # also where this value has no item to try the function on
        raise ValueError(mistake)
    # As the one operand of a list, the answer is paid for too, and is known to be JSON.
    expression.tree = {"type": "multi_select_list", "children": [expression.tree]}
    try:
        answer = expression.search(value, _Metered(size))
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None
    return answer and answer[0]
