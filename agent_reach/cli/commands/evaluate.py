"""`reach eval`: scores Resolve's answers against queries whose right capabilities are known."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from agent_reach.catalog.model import Capability, Catalog
from agent_reach.cli.commands.options import MinConfidence, Variables
from agent_reach.cli.commands.output import AsJson, show
from agent_reach.common.discovery import DEFAULT_TOP_K
from agent_reach.common.problems import suggest
from agent_reach.core.audit.display import plain
from agent_reach.core.search.answers import choose
from agent_reach.core.search.passages import texts_by_key
from agent_reach.core.search.text import normalise
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL, MODEL_HELP, NO_MODEL, URL_HELP, load
from agent_reach.validation.files import CatalogFiles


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


def evaluate(
    catalog: Annotated[Path, typer.Argument(help="A catalog file, or a folder of them.")],
    queries: Annotated[Path, typer.Argument(help='JSON lines: {"query": "...", "relevant": ["a.capability"]}.')],
    agent: Annotated[str, typer.Option(help="Rank only what this agent is granted.")] = "",
    min_confidence: MinConfidence = None,
    misses: Annotated[bool, typer.Option("--misses", help="List the queries that went wrong instead.")] = False,
    embedding_model: Annotated[str, typer.Option(help=MODEL_HELP)] = DEFAULT_MODEL,
    embedding_url: Annotated[str, typer.Option(help=URL_HELP)] = "",
    variables: Variables = None,
    as_json: AsJson = False,
) -> None:
    """Score how well Resolve finds a catalog's capabilities, with no server."""
    from agent_reach.core.search.candidates import findable

    checked = CatalogFiles(catalog, variables=variables).validated()
    labelled = read_queries(queries)
    _check_names(checked, agent, labelled)
    capabilities = findable(checked, agent or None)
    answers = asyncio.run(_answers(capabilities, labelled, min_confidence, embedding_model, embedding_url))
    if misses:
        wrong = (
            {"query": query.query, "relevant": query.relevant, "found": answer}
            for query, answer in zip(labelled, answers, strict=True)
            if (answer[0] not in query.relevant if answer else query.relevant)
        )
        show(wrong, ("relevant", "found", "query"), as_json, empty="No query went wrong.")
    else:
        scores = msgspec.structs.asdict(score(labelled, answers))
        show([scores], list(scores), as_json)


def _check_names(catalog: Catalog, agent: str, queries: list[LabelledQuery]) -> None:
    if agent and agent not in catalog.agents:
        raise ValueError(f"No agent is named {agent!r}. {suggest(agent, catalog.agents)}")
    for name in (name for query in queries for name in query.relevant if name not in catalog.capabilities):
        raise ValueError(f"A query expects {name!r}, which the catalog lacks. {suggest(name, catalog.capabilities)}")


async def _answers(
    capabilities: dict[str, Capability], queries: list[LabelledQuery], threshold: float | None, model: str, url: str
) -> list[list[str]]:
    from agent_reach.core.search.entries import Entry
    from agent_reach.core.search.ranker import Ranker

    ranker = Ranker([Entry.of(name, capability) for name, capability in capabilities.items()])
    intents = [normalise(query.query) for query in queries]
    intent_vectors = [b""] * len(intents)
    if model != NO_MODEL:
        texts = texts_by_key(capabilities)
        try:
            embedder, space = await load(model, url)
            vectors = await embedder.passages(list(texts.values()))
            intent_vectors = [await embedder.intent(intent) for intent in intents]
            await embedder.close()
        except Exception as error:
            message = f"{model} cannot be used: {str(error).rstrip('.')}. `--embedding-model none` scores words alone."
            raise ValueError(plain(message)) from None
        ranker = ranker.with_vectors(space, dict(zip(texts, vectors, strict=True)))
    rankings = map(ranker.rank, intents, intent_vectors)
    return [[match.name for match in choose(ranking, threshold)[0][:DEFAULT_TOP_K]] for ranking in rankings]
