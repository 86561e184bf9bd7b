"""Precision and recall of `redact.detect`, and what it costs on 1 MB.

The text is generated from a seed: English and Chinese sentences, each with one real value or one look-alike. A value
counts as found only if none of it is left. Check digits are computed here, and not by the libraries under test, and
look-alikes are random, so some have valid check digits by chance.
"""

import base64
import random
import string
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from agent_reach.common.exact_json import Json, encode
from agent_reach.core.results.personal_data import PersonalData
from agent_reach.core.results.redaction import Redaction

KINDS = ("email", "phone", "card", "iban", "national_id", "api_key")
EACH = 2000  # values of each kind, with as many look-alikes
MEGABYTE = 10**6

# Half of the values stand in a sentence that does not say what they are.
NEUTRAL = (
    "Please see {} before Friday.",
    "She wrote back: {}, and then left.",
    "{}",
    "Updated ({}) as agreed.",
    '{{"value": "{}"}}',
    "客户提供了{}，请核对。",
    "备注：{}。",
)
NAMING = {
    "email": ("Write to {}.", "From: Ann <{}>", "邮箱是{}请回复"),
    "phone": ("Call me on {} tomorrow.", "Tel: {}", "我的手机号是{}谢谢"),
    "card": ("Charge my card {} 12/29 please.", "Visa {}", "银行卡号{}已绑定"),
    "iban": ("Pay to IBAN {} by Monday.", "Account: {} BIC COBADEFF", "汇款至{}即可"),
    "national_id": ("SSN or national id: {}.", "身份证号{}已登记"),
    "api_key": ("export API_KEY={}", "Authorization: Bearer {}", "密钥是{}请保密"),
}
OTHER = ("Order {} has shipped.", "Invoice no. {}", "Tracking number: {}", "订单号{}已发货", "Ticket #{}")
PROSE = "The customer asked about the delivery on 12 March, and we agreed to refund 45.90 of it. 客户询问了发货时间。"


class Sample(NamedTuple):
    kind: str  # empty for a look-alike
    text: str
    start: int
    end: int


class Values:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def like(self, *forms: str) -> str:
        """`#` is a digit, `%` one from 2 to 9, `^` a capital, `*` a letter or digit, and `~` a hex digit."""
        sets = {"#": string.digits, "%": "23456789", "^": string.ascii_uppercase, "~": "0123456789abcdef"}
        sets["*"] = string.ascii_letters + string.digits
        return "".join(self.random.choice(sets.get(each, each)) for each in self.random.choice(forms))

    def email(self) -> str:
        mailbox = self.like("ann.lee", "bob+shop##", "o'neil", "josé_##", "#########", "x", "first-last")
        return f"{mailbox}@{self.like('example.com', 'mail.example.co.uk', '1##.example', 'münchen.example')}"

    def phone(self) -> str:
        return self.like(
            *("(415) %0#-####", "212-%3#-####", "+1 646 %4# ####", "+1312%5#####", "503.%6#.####", "617%7#####"),
            *("138########", "186 #### ####", "+86 159-####-####", "010-6#######", "0755-8#######"),
            *("+44 20 7946 ####", "07911 1#####", "+49 (0)30 9#######", "06 12 ## ## ##", "+91 98### #####"),
        )

    def card(self) -> str:
        body = self.like("4" + "#" * 14, "52" + "#" * 13, "37" + "#" * 12, "6011" + "#" * 11, "62" + "#" * 16)
        total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(reversed(body)))
        number = body + str(-total % 10)
        groups = [number[:4], number[4:10], number[10:]] if len(number) == 15 else _fours(number)
        return self.random.choice(["", " ", "-"]).join(groups)

    def iban(self) -> str:
        account = self.like("DE" + "#" * 18, "GB^^^^" + "#" * 14, "FR" + "#" * 23, "NL^^^^" + "#" * 10, "NO" + "#" * 11)
        check = 98 - int("".join(str(int(each, 36)) for each in account[2:] + account[:2] + "00")) % 97
        return self.random.choice(["", " "]).join(_fours(f"{account[:2]}{check:02}{account[2:]}"))

    def national_id(self) -> str:
        if self.random.random() < 0.5:
            return self.like("2##-%#-%###", "5##-%#-%###", "4## %# %###")
        body = self.like("110105", "440304", "510107") + self.like("198#0%1#", "200#112%") + self.like("###")
        return body + "10X98765432"[sum(int(digit) * 2 ** (17 - place) for place, digit in enumerate(body)) % 11]

    def api_key(self) -> str:
        token = f"{_base64({'alg': 'HS256'})}.{_base64({'sub': self.like('*' * 12)})}.{self.like('*' * 43)}"
        prefixed = (
            "ghp_" + "*" * 36,
            "sk-proj-" + "*" * 48,
            "AKIA" + "^" * 16,
            "sk_live_" + "*" * 24,
            "AIza" + "*" * 35,
        )
        return self.like(*prefixed, "xoxb-###########-" + "*" * 24, token, "~" * 40)

    def look_alike(self) -> str:
        return self.like(
            *("#" * count for count in (9, 10, 11, 12, 13, 16, 18, 19)),
            *("###-#######-#######", "####-####-####-####", "202#0%1#" + "#" * 10, "1Z^^^#############"),
            *("202#-0%-1# 1#:3#:0#", "0%/1#/202#", "17###########", "1##.1##.##.##", "#.##.####", "978-#-###-#####-#"),
            *("#,###,###.##", "3#.######, -12#.######", "0.################", "#####-####", "^^##" + "#" * 16),
            *("~" * 40, str(uuid.UUID(int=self.random.getrandbits(128))), "logo@2x.png", "lodash@4.##.#"),
            *("git@example.com:acme/web.git", "sk-learn-pipeline-with-cross-validation", "YOUR_API_KEY_GOES_HERE"),
        )

    def samples(self, each: int) -> list[Sample]:
        makers: dict[str, Callable[[], str]] = {kind: getattr(self, kind) for kind in KINDS}
        real = [self._within(kind, make(), NAMING[kind]) for kind, make in makers.items() for _ in range(each)]
        return real + [self._within("", self.look_alike(), OTHER) for _ in real]

    def _within(self, kind: str, value: str, naming: tuple[str, ...]) -> Sample:
        text = self.random.choice(self.random.choice([NEUTRAL, naming])).format(value)
        return Sample(kind, text, start := text.rindex(value), start + len(value))


def _fours(text: str) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _base64(value: Json) -> str:
    return base64.urlsafe_b64encode(encode(value)).decode().rstrip("=")


def score(kind: str, samples: list[Sample]) -> Counter[str]:
    """A finding in a value of another kind is not false, since that is personal data too."""
    find, counts = PersonalData([kind]).find, Counter[str]()
    for sample in samples:
        hidden = {place for start, end in find(sample.text) for place in range(start, end)}
        if sample.kind == kind:
            counts["found" if hidden.issuperset(range(sample.start, sample.end)) else "missed"] += 1
        elif hidden and not sample.kind:
            counts["false"] += 1
    return counts


def milliseconds(kinds: tuple[str, ...], value: Json) -> float:
    """For each megabyte of JSON."""
    redaction, began = Redaction((), (), find=PersonalData(kinds).find), time.process_time()
    redaction.apply(value)
    return (time.process_time() - began) * 1000 * MEGABYTE / len(encode(value))


def main() -> None:
    samples = Values(1).samples(EACH)
    texts = [sample.text for sample in Values(2).samples(EACH)]
    random.Random(2).shuffle(texts)
    prose = "\n".join(PROSE * 8 + text for text in texts[:1000])
    records = [
        {"id": 10**8 + number, "state": "open", "created_at": "2027-01-04T09:30:00Z", "title": PROSE[:60], "note": text}
        for number, text in enumerate(texts[:5500])
    ]
    inputs = (prose, records, "\n".join(texts))
    print("| Kind | Precision | Recall | Prose, ms/MB | Records, ms/MB | Only values and look-alikes, ms/MB |")
    print("|---|---|---|---|---|---|")
    for kind in KINDS:
        counts = score(kind, samples)
        shares = [f"{counts['found'] / (counts['found'] + counts[wrong]):.1%}" for wrong in ("false", "missed")]
        costs = [f"{milliseconds((kind,), value):.0f}" for value in inputs]
        print(f"| `{kind}` | {' | '.join(shares + costs)} |")
    print(f"| All six | | | {' | '.join(f'{milliseconds(KINDS, value):.0f}' for value in inputs)} |")


if __name__ == "__main__":
    main()
