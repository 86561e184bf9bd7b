"""Fits the coefficients in agent_reach/core/search/confidence.py:  python -m benchmarks.resolve.calibrate DATA

Real catalogs are mostly small, so each data set is also cut down to random samples of its tools. A query whose tools
were left out of a sample has no fit there.
"""

import asyncio
import random
import sys
from pathlib import Path

import numpy as np

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.entries import Entry
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.text import normalise
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL, load
from benchmarks.resolve import datasets

SETS = ("metatool", "bfcl-live", "acebench-zh")
SAMPLES = {5: 60, 15: 30, 50: 10}  # tools in a sample: how many samples
NO_FIT_SHARE = 0.2  # of the intents that the confidence is calibrated for


async def observe(dataset, model, space):
    """Yields the ranking and the relevant tools of each query, with vectors and without."""
    capabilities = {
        tool["name"]: Capability(kind="query", description=tool["description"], input=tool["input_schema"])
        for tool in dataset.tools
    }
    entries = [Entry.of(name, capability) for name, capability in capabilities.items()]
    summaries = await model.passages([passages.summary(*item) for item in capabilities.items()])
    vectors = {entry.key: vector for entry, vector in zip(entries, summaries, strict=True)}
    intents = {query.query: await model.intent(normalise(query.query)) for query in dataset.queries}

    chance = random.Random(0)
    samples = [chance.sample(entries, size) for size, count in SAMPLES.items() for _ in range(count)]
    for sample in [entries, *samples]:
        ranker, names = Ranker(sample).with_vectors(space, vectors), {entry.name for entry in sample}
        answerable = [query for query in dataset.queries if names.intersection(query.relevant)]
        no_fit = [query for query in dataset.queries if not names.intersection(query.relevant)]
        wanted = round(len(answerable) * NO_FIT_SHARE / (1 - NO_FIT_SHARE))
        for query in answerable + chance.choices(no_fit, k=wanted):
            for vector in {intents[query.query], b""}:
                ranking = ranker.rank(normalise(query.query), vector)
                if ranking.evidence:
                    yield bool(vector), ranking, names.intersection(query.relevant)


def fit_logistic(features, labels):
    weights = np.zeros(features.shape[1])
    for _ in range(30):
        chances = 1 / (1 + np.exp(-features @ weights))
        curvature = (features.T * chances * (1 - chances)) @ features + 0.1 * np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - chances) - 0.1 * weights)
    return tuple(weights.round(2).tolist())


def fit_sharpness(observations):
    """The sharpness at which the first match's share best predicts that it is right."""
    answerable = [(ranking.matches, relevant) for ranking, relevant in observations if relevant]
    gaps = [np.array([match.score - matches[0].score for match in matches]) for matches, _ in answerable]
    right = np.array([matches[0].name in relevant for matches, relevant in answerable])

    def squared_error(sharpness):
        return np.mean((np.array([1 / np.exp(sharpness * gap).sum() for gap in gaps]) - right) ** 2)

    return float(min(range(4, 30), key=squared_error))


async def main(folder):
    model, space = await load(DEFAULT_MODEL)
    print(space)
    rows = [row for name in SETS async for row in observe(datasets.load(folder, name), model, space)]
    for label, with_vectors in (("WITH_VECTORS", True), ("WORDS_ALONE", False)):
        observations = [(ranking, relevant) for used, ranking, relevant in rows if used == with_vectors]
        features = np.array([ranking.evidence.features for ranking, _ in observations])
        fits = np.array([bool(relevant) for _, relevant in observations])
        print(f"{label} = Calibration({fit_logistic(features, fits)}, {fit_sharpness(observations)})")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
