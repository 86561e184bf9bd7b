"""A caller's parameters as JSON: read within bounds that keep every later step quick, and compared by value."""

from collections.abc import Mapping
from decimal import Decimal

import msgspec

from agent_reach.common.exact_json import Json, JsonObject, deeper_than, digest, encode
from agent_reach.common.failure import Code, Failure, invalid_params

MAX_PARAMS_BYTES = 2**20
MAX_PARAMS_DEPTH = 64
MAX_DIGITS = 400
_TOO_MANY_DIGITS = f"a number has more than {MAX_DIGITS} digits"


def _fraction(text: str) -> Decimal:
    """Checking `multipleOf` on 1e999999999, or rounding it, would take for ever."""
    number = Decimal(text)
    if len(text) > MAX_DIGITS or abs(number.adjusted()) > MAX_DIGITS:
        raise ValueError(_TOO_MANY_DIGITS)
    return number


_decoder = msgspec.json.Decoder(float_hook=_fraction)


def decode(text: str | bytes) -> Json:
    """Raises `ValueError`, with the cause."""
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_PARAMS_DEPTH} deep") from None
    except ArithmeticError:
        raise ValueError(_TOO_MANY_DIGITS) from None


def parse_params(text: str) -> JsonObject:
    """Raises `Failure` for text that is not one JSON object within the bounds."""
    data = text.encode()
    if len(data) > MAX_PARAMS_BYTES:
        message = f"The parameters are {len(data):,} bytes, and the limit is {MAX_PARAMS_BYTES:,}."
        raise Failure(Code.TOO_LARGE, message, "Send less in one call. Nothing was sent.")
    try:
        params = decode(data) if data.strip() else {}
    except ValueError as error:
        raise invalid_params(f"params_json is not valid JSON: {error}.") from None
    if not isinstance(params, dict):
        raise invalid_params('params_json must be a JSON object, such as {"name": "value"}.')
    if len(data) > 2 * MAX_PARAMS_DEPTH and deeper_than(params, MAX_PARAMS_DEPTH):
        raise invalid_params(f"The parameters are nested more than {MAX_PARAMS_DEPTH} deep.")
    return params


def fingerprint(capability: str, params: JsonObject, context: Mapping[str, str]) -> str:
    """The same however the parameters are ordered, and whether a model wrote 10, 10.0 or 1e1."""
    return digest([capability, _by_value.decode(encode(params)), dict(context)])


def _shortest(numeral: str) -> int | Decimal:
    number = Decimal(numeral)
    if number.adjusted() < 100 and number == number.to_integral_value():
        return int(number)
    sign, digits, exponent = number.as_tuple()
    kept = len(bytes(digits).rstrip(b"\0"))
    return Decimal((sign, digits[:kept], int(exponent) + len(digits) - kept))


_by_value = msgspec.json.Decoder(float_hook=_shortest)
