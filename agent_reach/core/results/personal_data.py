"""Finds personal data in free text: by its shape, its check digits, and the words just before it.

Boundaries are ASCII, since Chinese puts no space around a number. Each pattern is bounded, so a scan is linear.
The libraries are slow to load and to run. So this module is imported on first use, and a shape is matched first.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import phonenumbers
from stdnum import iban, luhn, numdb
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.us import itin, ssn

from agent_reach.core.results.api_keys import WORD_START, find_api_keys

_SHORTEST = 6  # a@b.cn
_LEAD = 32  # how many characters before a number can say what it is

# One character for another, so that offsets stay: full-width forms, and the spaces and dashes of typesetting.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN |= dict.fromkeys([0xA0, 0x2007, 0x2009, 0x202F, 0x3000], ord(" "))
_PLAIN |= dict.fromkeys([*range(0x2010, 0x2014), 0x2212], ord("-"))
_NOT_PLAIN = re.compile(f"[{''.join(map(chr, _PLAIN))}]")

_LETTER = "A-Za-z0-9\u00c0-\u024f\u0370-\u052f"
_DOMAIN = re.compile(
    rf"(?:@|%40)(?:[{_LETTER}][{_LETTER}-]{{0,62}}\.){{1,8}}(xn--[a-z0-9]{{2,20}}|[A-Za-z]{{2,24}})(?![A-Za-z0-9])"
)
_MAILBOX_BACKWARDS = re.compile(rf"[{_LETTER}_.+%'-]{{0,63}}[{_LETTER}_]")
_FILE_TYPES = frozenset(["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service", "tgz"])

_IBAN_START = re.compile(rf"{WORD_START}([A-Za-z]{{2}})[0-9][0-9]")

# Most text has no long number, so the shapes of numbers are looked for only around these.
_DIGITS = re.compile(r"[0-9][0-9 ()./-]{5,}[0-9]")
# A number is whole: no part of a word, a longer code or a decimal fraction.
_START = rf"{WORD_START}(?<![0-9][.-])"
_END = r"(?![A-Za-z0-9]|[.-][0-9])"

_ISSUER = re.compile(
    r"4(\d{12}|\d{15}|\d{18})|(5[0-8]|2[2-7]|35|6\d)\d{14}|(62|60|9[45])\d{15,17}|3[47]\d{13}|3[0689]\d{12}"
)
_PROVINCE = re.compile(r"1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3]")
_DATE = re.compile(r"(\d\d?[./-]\d\d?[./-](19|20)\d\d|(19|20)\d\d[./-]\d\d?[./-]\d\d?)(?!\d)")
_AMERICAN_DASHES = re.compile(r"\d{3}(-|\) ?)\d{3}-\d{4}$")
# Where a national number starts with 0. It is taken if it is valid in any of them.
_TRUNK_REGIONS = ("CN", "GB", "FR", "DE", "JP", "IN", "AU", "KR", "NL")


def _words(english: str, chinese: str) -> Callable[[str], object]:
    """Whether one of the words comes shortly before the end of a text, with no other number between."""
    return re.compile(rf"(?:(?<![a-z])(?:{english})(?![a-z])|{chinese})[^0-9\n,;.。]{{0,16}}$").search


_says_phone = _words(
    r"(tele|cell)?phones?|tel\.?|mobile|cell|fax|whatsapp|msisdn|telefon|tél", "电话|電話|手机|手機|传真|座机|致电"
)
_says_call = _words("call(ed)?|dial|text|sms|contact|reach", "联系|拨打")
_says_card = _words("card|visa|mastercard|amex|pan|cc", "卡")
_says_ssn = _words("ssn|itin|tin|social security|(national|tax) id", "社会安全|社保号")
_says_cpf = _words("cpf", "税号")
_says_code = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|tracking|ticket|ref|reference|serial|sku|part|imei|isbn|ean|transaction|txn|build"
    r"|version)s?\.?(?: (?:number|no\.?|id|is))*|订单|单号|编号|流水|序列号|发票)[ :=\"'#号码是为]{0,4}$"
).search
_says_id = re.compile(r"(?<![a-z])(?:ids?|run|size|bytes|timestamp)[ :=\"'#]{0,4}$|[#/$€£¥]$").search


def _is_other(number: str, lead: str) -> object:
    """Whether the words before a number say that it is something else. A record's id is not written in groups."""
    return _says_code(lead) or (number.isdigit() and _says_id(lead))


class _Shape(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    is_one: Callable[[str, str], object]  # given the number, and the words before it


def _shape(kind: str, pattern: str, is_one: Callable[[str, str], object]) -> _Shape:
    return _Shape(kind, re.compile(f"{_START}(?:{pattern}){_END}", re.ASCII), is_one)


def _digits(number: str) -> str:
    return "".join(filter(str.isdigit, number))


def _is_card(number: str, lead: str) -> object:
    digits = _digits(number)
    return _ISSUER.fullmatch(digits) and luhn.is_valid(digits) and (_says_card(lead) or not _is_other(number, lead))


def _is_resident_id(number: str, lead: str) -> object:
    """The county is not looked up: an id keeps the code of one that has since been merged or renamed."""
    number = ric.compact(number.replace(" ", "").replace("-", ""))
    return _PROVINCE.match(number) and ric.calc_check_digit(number) == number[-1]


def _is_ssn(number: str, lead: str) -> object:
    """It has no check digit, so without its groups it needs a word that names it."""
    is_meant = _says_ssn(lead) or not (number.isdigit() or _is_other(number, lead))
    return is_meant and (ssn.is_valid(digits := _digits(number)) or itin.is_valid(digits))


def _is_cpf(number: str, lead: str) -> object:
    return ("." in number or _says_cpf(lead)) and cpf.is_valid(number)


def _is_spanish_id(number: str, lead: str) -> object:
    return not _is_other(number, lead) and (dni.is_valid(number) or nie.is_valid(number))


@lru_cache(maxsize=4096)
def _can_be_dialled(number: str, region: str | None) -> bool:
    try:
        parsed = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return False
    if region is None and not number[1:].isdigit():  # a plus sign and groups say enough
        return phonenumbers.is_possible_number_with_reason(parsed) == phonenumbers.ValidationResult.IS_POSSIBLE
    return phonenumbers.is_valid_number(parsed)


def _is_international(number: str, lead: str) -> object:
    return _can_be_dialled(re.sub("^00", "+", number), None) and (number[0] != "0" or not _is_other(number, lead))


def _is_american(number: str, lead: str) -> object:
    if number.isdigit():
        return _says_call(lead) and _can_be_dialled(number, "US")
    # Dashes in these places say enough, also of an area code that the library does not know yet.
    return not _is_other(number, lead) and (_AMERICAN_DASHES.search(number) or _can_be_dialled(number, "US"))


def _is_chinese_mobile(number: str, lead: str) -> object:
    return not _is_other(number, lead) and _can_be_dialled(number, "CN")


def _is_national(number: str, lead: str) -> object:
    if not 10 <= len(_digits(number)) <= 12 or _DATE.match(number) or _is_other(number, lead):
        return False
    return (not number.isdigit() or _says_call(lead)) and any(_can_be_dialled(number, each) for each in _TRUNK_REGIONS)


def _is_called_a_phone(number: str, lead: str) -> object:
    return (
        _says_phone(lead)
        and 7 <= len(_digits(number)) <= 15
        and not (_DATE.match(number) or _is_other(number, lead.rstrip("#")))
    )


_GROUPS = r"(?:[ ./-]{0,3}(?:\(\d{1,4}\)|\d{1,12}+))"
_SHAPES = (
    _shape(
        "card", r"\d{13,19}|\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{1,4}(?:\1\d{1,3})?|\d{6}\1\d{4,5})|\d{6} \d{13}", _is_card
    ),
    _shape(
        "national_id",
        r"\d{6}[ -]?(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])[ -]?\d{3}[\dXx]",
        _is_resident_id,
    ),
    _shape("national_id", r"\d{3}([ -]?)\d\d\1\d{4}", _is_ssn),
    _shape("national_id", r"\d{3}\.\d{3}\.\d{3}-\d\d|\d{11}", _is_cpf),
    _shape("national_id", r"[XYZ\d]\d{7}-?[A-Z]", _is_spanish_id),
    _shape("phone", rf"(?:\(?\+|(?<!\d )00)[1-9]\d{{0,14}}+\)?{_GROUPS}{{0,6}}", _is_international),
    _shape("phone", r"(?:1[ .-]?)?(?:\([2-9]\d\d\)[ -]?|[2-9]\d\d[ .-]?)\d{3}[ .-]?\d{4}", _is_american),
    _shape("phone", r"(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}", _is_chinese_mobile),
    _shape("phone", rf"(?:\(0\d{{1,4}}\)|(?<!\d{{4}} )0[1-9]\d{{0,10}}+){_GROUPS}{{0,4}}", _is_national),
    _shape("phone", rf"(?:\(\d{{1,5}}\)|\+?\d{{1,15}}+){_GROUPS}{{0,5}}", _is_called_a_phone),
)
_LAST_GROUP = re.compile(r"[ /][ ./()-]*[^ /]*$")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


class PersonalData:
    """The kinds that `redact.detect` names."""

    def __init__(self, kinds: Collection[str]) -> None:
        self._kinds = frozenset(kinds)
        self._shapes = [shape for shape in _SHAPES if shape.kind in kinds]

    def find(self, text: str, key: str | None = "", is_number: bool = False) -> Iterator[tuple[int, int]]:
        """Spans may overlap. `key` is the name of the field that holds the text, which can say what a number is."""
        if len(text) < _SHORTEST:
            return
        key = key or ""
        if not text.isascii():
            text = _NOT_PLAIN.sub(lambda match: match[0].translate(_PLAIN), text)
        if "email" in self._kinds and ("@" in text or "%40" in text):
            yield from _emails(text)
        if "iban" in self._kinds:
            yield from _ibans(text)
        if "api_key" in self._kinds:
            yield from find_api_keys(text, key)
        for run in _DIGITS.finditer(text) if self._shapes else ():
            for shape in self._shapes:
                # A JSON number is a count or an id far more often than a phone.
                if not (is_number and shape.is_one is _is_chinese_mobile):
                    yield from _numbers(shape, text, key, max(run.start() - 2, 0), run.end())


def _numbers(shape: _Shape, text: str, key: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A number may run into the next, as a card's does into its expiry. So it is tried without its last groups too."""
    while (match := shape.pattern.search(text, start, end + 4)) and match.start() < end:
        start, number = match.start(), match[0]
        lead = text[start - _LEAD : start] if start > _LEAD else f"{key}: {text[:start]}"
        lead = _WORD_BREAK.sub(" ", lead).lower()
        while len(number) > _SHORTEST:
            if shape.is_one(number, lead):
                yield start, start + len(number)
                start += len(number)
                break
            number = number[: last.start()] if (last := _LAST_GROUP.search(number)) else ""
        if shape.is_one is _is_called_a_phone:  # a word names only the number that follows it
            return
        start += 1


def _emails(text: str) -> Iterator[tuple[int, int]]:
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX_BACKWARDS.match(text[max(at - 64, 0) : at][::-1])
        is_remote = mailbox and mailbox[0] == "git"[::-1]
        if mailbox and not is_remote and domain[1].lower() not in _FILE_TYPES:
            yield at - mailbox.end(), domain.end()


def _ibans(text: str) -> Iterator[tuple[int, int]]:
    """Words may follow in the same groups, so its country's length says where one ends."""
    for start in _IBAN_START.finditer(text):
        pattern = _iban_pattern(start[1].upper())
        if pattern and (match := pattern.match(text, start.start())) and iban.is_valid(match[0], check_country=False):
            yield match.span()


@cache
def _iban_pattern(country: str) -> re.Pattern[str] | None:
    layout = numdb.get("iban").info(country)[0][1].get("bban", "")  # such as 8!n10!n
    length = sum(map(int, re.findall(r"\d+", layout)))
    return re.compile(rf"....(?:[ -]?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])") if length else None
