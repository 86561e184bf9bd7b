"""Scores answers against queries whose right capabilities are known."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec


class LabelledQuery(msgspec.Struct, frozen=True):
    query: str
    relevant: list[str]  # empty when nothing fits


class Scores(msgspec.Struct, frozen=True):
    """Percentages, which are None when there is no query to take them over."""

    answerable: int
    hit_at_1: float | None  # a relevant capability came first
    recall_at_5: float | None  # the share of a query's relevant capabilities that were in the first five
    refused_answerable: float | None
    no_fit: int
    refused_no_fit: float | None


def read_queries(file: Path) -> list[LabelledQuery]:
    queries = []
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            queries += [msgspec.json.decode(line, type=LabelledQuery)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f'{file}:{number}: {error}. Write {{"query": "...", "relevant": ["a.name"]}}.') from None
    if not queries:
        raise ValueError(f"{file} holds no queries.")
    return queries


def score(queries: Sequence[LabelledQuery], answers: Sequence[Sequence[str]]) -> Scores:
    pairs = [(set(query.relevant), answer) for query, answer in zip(queries, answers, strict=True)]
    answerable = [(relevant, answer) for relevant, answer in pairs if relevant]
    no_fit = [answer for relevant, answer in pairs if not relevant]
    return Scores(
        answerable=len(answerable),
        hit_at_1=_percent(not relevant.isdisjoint(answer[:1]) for relevant, answer in answerable),
        recall_at_5=_percent(len(relevant.intersection(answer[:5])) / len(relevant) for relevant, answer in answerable),
        refused_answerable=_percent(not answer for _, answer in answerable),
        no_fit=len(no_fit),
        refused_no_fit=_percent(not answer for answer in no_fit),
    )


def _percent(shares: Iterable[float]) -> float | None:
    values = list(shares)
    return round(100 * sum(values) / len(values), 1) if values else None
