"""Compares the gate's token estimate with real tokenizers, or fits its table to them.

python -m benchmarks.tokens DATA [--tokenizer NAME_OR_FILE]... [--fit]

DATA holds `responses/`, `openapi/` and `resolve/`. Text in other languages comes from the system's translations.
"""

import argparse
import base64
import gettext
import gzip
import json
import random
import string
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from agent_reach.common import exact_json
from agent_reach.core.results import tokens

TOKENIZERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
LANGUAGES = ["de", "fr", "es", "pl", "fi", "tr", "vi", "id", "ru", "uk", "el", "ar", "hi", "th", "ja", "ko", "zh_TW"]
SAMPLES_A_KIND = 40
SAMPLE_BYTES = 1500


def load_tokenizer(name):
    return Tokenizer.from_file(name) if Path(name).is_file() else Tokenizer.from_pretrained(name)


def collected(data):
    """Real text, by kind."""
    for path in sorted([*data.glob("responses/*.json"), *data.glob("openapi/*.json.gz")]):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        yield path.name, exact_json.dumps(exact_json.loads(content))
    for path in sorted(data.glob("resolve/*/queries.jsonl")):
        yield path.parent.name, " ".join(json.loads(line)["query"] for line in path.read_text().splitlines())
    for language in LANGUAGES:
        messages = []
        for path in sorted(Path("/usr/share/locale", language).glob("LC_MESSAGES/*.mo")):
            if not path.name.startswith("iso"):
                with path.open("rb") as file, suppress(UnicodeDecodeError):
                    messages += gettext.GNUTranslations(file)._catalog.values()
        if messages:
            yield f"language {language}", exact_json.dumps(messages)
    yield "source code", exact_json.dumps(Path(argparse.__file__).read_text())


def generated(rng):
    """What machines write, by kind."""

    def letters(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    def moment():
        return "20{}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*(rng.randint(1, n) for n in (99, 12, 28, 23, 59, 59)))

    makers = {
        "uuids": lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
        "hex": lambda: rng.randbytes(20).hex(),
        "base64": lambda: base64.b64encode(rng.randbytes(300)).decode(),
        "mixed ids": lambda: {"id": "cus_" + letters(string.ascii_letters + string.digits, 14)},
        "lower-case ids": lambda: letters(string.ascii_lowercase + string.digits, 12),
        "upper-case ids": lambda: letters(string.ascii_uppercase + string.digits, 26),
        "random letters": lambda: letters(string.ascii_lowercase, 16),
        "codes": lambda: letters(string.ascii_uppercase, rng.randint(2, 6)),
        "runs": lambda: rng.choice(string.ascii_letters + " -=.") * rng.randint(2, 40),
        "punctuation": lambda: letters(string.punctuation, 20),
        "integers": lambda: rng.randrange(10 ** rng.randint(1, 18)),
        "number rows": lambda: [rng.randint(-9, 9), round(rng.uniform(-99, 99), 3), []],
        "dense objects": lambda: {letters("abcdxyz", 1): rng.choice([0, 7, "", "a", {}, [1], None]) for _ in range(3)},
        "dated rows": lambda: {"id": rng.randrange(9999), "status": rng.choice(["ok", "error"]), "at": moment()},
        "Chinese names": lambda: {"姓名": letters("赵钱孙李周吴郑冯陈褚卫蒋沈韩杨伟芳娜敏静丽强磊军洋勇艳杰娟涛", 3)},
        "emoji": lambda: chr(rng.randint(0x1F400, 0x1F64F)) * 2,
    }
    for kind, make in makers.items():
        yield kind, exact_json.dumps([make() for _ in range(2000)])


def samples(data, seed):
    rng = random.Random(seed)
    for kind, text in [*collected(data), *generated(rng)]:
        content = text.encode()
        for _ in range(SAMPLES_A_KIND):
            start = rng.randrange(max(1, len(content) - SAMPLE_BYTES))
            yield kind, content[start : start + SAMPLE_BYTES].decode(errors="ignore")
        if kind.endswith(".json"):
            for start in rng.sample(range(len(content) - 150), SAMPLES_A_KIND):
                yield "repeated rows", content[start : start + 150].decode(errors="ignore") * 10


def most_tokens(texts, tokenizers):
    return count_tokens(texts, tokenizers).max(axis=0)


def count_tokens(texts, tokenizers):
    return np.array([[len(each) for each in t.encode_batch(texts, add_special_tokens=False)] for t in tokenizers])


def count_pairs(texts):
    return np.array([np.bincount(list(tokens.class_pairs(text.encode())), minlength=256) for text in texts], float)


def average_costs(texts, tokenizers):
    """What each pair costs on average, by least squares on short pieces. A pair that none holds costs one token."""
    pieces = [text[start : start + 40] for text in texts for start in range(0, len(text) - 40, 150)]
    pairs = count_pairs(pieces)
    return np.linalg.solve(pairs.T @ pairs + 20 * np.eye(256), pairs.T @ most_tokens(pieces, tokenizers) + 20)


def fit(texts, tokenizers):
    """Projected gradient descent on the relative error, where too low is far worse than too high.

    Each cost is also drawn to its average. Errors that cancel out in prose would add up in rows that repeat their keys.
    """
    shares = count_pairs(texts) / most_tokens(texts, tokenizers)[:, None]
    average = average_costs(texts, tokenizers)
    costs, momentum = average, np.zeros(256)
    scale = shares.mean(axis=0) + 1e-3
    for _ in range(6000):
        error = shares @ costs - 1.03
        gradient = shares.T @ np.where(error < 0, 150 * error, error) / len(texts)
        gradient += np.where(costs < average, 0.5, 0.05) * scale * (costs - average)
        momentum = 0.98 * momentum + gradient / scale
        costs = np.clip(costs - 0.01 * momentum, 0, tokens.MAX_COST / tokens.UNITS)
    for row in np.rint(costs * tokens.UNITS).astype(int).reshape(16, 16):
        print(" ".join(f"{cost:2}" for cost in row))


def report(kinds, texts, counts):
    estimates = np.array([tokens.estimate(text.encode()) for text in texts])
    to_most, to_fewest = estimates / counts.max(axis=0), estimates / counts.min(axis=0)
    print(f"{'estimate / real count':28} {'lowest':>7} {'median':>7} {'median for the leanest tokenizer':>33}")
    for kind in dict.fromkeys(kinds):
        own = np.array(kinds) == kind
        print(f"{kind:28} {to_most[own].min():7.2f} {np.median(to_most[own]):7.2f} {np.median(to_fewest[own]):33.2f}")
    print(f"Too low for some tokenizer in {(to_most < 1).sum()} of {len(texts)} samples.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tokenizer", action="append")
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    kinds, texts = zip(*samples(options.data, seed="fit" if options.fit else "check"), strict=True)
    tokenizers = [load_tokenizer(name) for name in options.tokenizer or TOKENIZERS]
    if options.fit:
        fit(texts, tokenizers)
    else:
        report(kinds, texts, count_tokens(texts, tokenizers))


if __name__ == "__main__":
    main()
