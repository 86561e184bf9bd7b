"""Fits the weights in core/search/operations.py and the coefficients in core/search/confidence.py.

    python -m benchmarks.resolve.calibrate DATA

It first scores each API with what was fitted on the others alone. Real catalogs are mostly small, so each data set is
also cut down to random samples. A query whose capabilities were left out of a sample has no fit there.
"""

import asyncio
import random
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from agent_reach.catalog.model import Capability
from agent_reach.core.search import passages
from agent_reach.core.search.answers import DEFAULT_THRESHOLD
from agent_reach.core.search.candidates import findable
from agent_reach.core.search.confidence import CALIBRATIONS, Basis, Calibration
from agent_reach.core.search.entries import Entry
from agent_reach.core.search.operations import WEIGHTS
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.text import normalise
from agent_reach.core.search.vectors import Space
from agent_reach.runtime.embedding.loading import DEFAULT_MODEL, load
from agent_reach.validation.entries import parse_entries
from benchmarks.resolve import datasets, intents

TOOL_SAMPLES = {5: 60, 15: 30, 50: 10}  # capabilities in a sample: how many samples
API_SAMPLES = {10: 40, 30: 20, 100: 8}
# The share of intents that nothing fits, for which each basis is calibrated. More makes it refuse more readily.
NO_FIT_SHARES = {Basis.TOOLS: 0.17, Basis.OPERATIONS: 0.21, Basis.WORDS: 0.2, Basis.CHARACTERS: 0.11}
START, PRIOR = 0.1, 100  # a weight on which few intents bear stays near its start
SHARPNESS = 18  # of the softmax under which the weights are fitted


@dataclass
class Corpus:
    name: str
    entries: list[Entry]
    queries: list
    space: Space
    vectors: dict  # the capabilities' by key, and the queries' by text
    sizes: dict[int, int]

    @cached_property
    def ranker(self):
        return Ranker(self.entries).with_vectors(self.space, self.vectors)

    def rank(self, ranker, query, with_vector=True):
        return ranker.rank(normalise(query.query), self.vectors[query.query] if with_vector else b"")

    def observations(self, weights, with_vector):
        """Two lists of rankings, each with the names that were right: of the whole catalog, and of its samples."""
        chance = random.Random(0)
        samples = [
            chance.sample(self.entries, min(size, len(self.entries)))
            for size, n in self.sizes.items()
            for _ in range(n)
        ]
        whole, sampled = [], []
        for sample in [self.entries, *samples]:
            ranker, names = Ranker(sample).with_vectors(self.space, self.vectors), {entry.name for entry in sample}
            ranker.weights = weights
            answerable = [query for query in self.queries if names.intersection(query.relevant)]
            no_fit = [query for query in self.queries if not names.intersection(query.relevant)]
            for query in answerable + chance.sample(no_fit, min(len(no_fit), len(answerable))):
                if (ranking := self.rank(ranker, query, with_vector)).fit:
                    (whole if sample is self.entries else sampled).append((ranking, names.intersection(query.relevant)))
        return [whole, sampled]

    def beside_foreign(self, corpora, weights):
        """Other APIs' intents are no-fits too. They hold as many values as its own, which written no-fits do not."""
        self.ranker.weights = weights
        rows = [
            (each.rank(self.ranker, q), q.relevant if each is self else []) for each in corpora for q in each.queries
        ]
        return [(ranking, relevant) for ranking, relevant in rows if ranking.fit]


async def embedded(name, capabilities, queries, sizes, model, space):
    texts = passages.texts_by_key(capabilities)
    vectors = dict(zip(texts, await model.passages(list(texts.values())), strict=True))
    vectors |= {query.query: await model.intent(normalise(query.query)) for query in queries}
    return Corpus(name, [Entry.of(*each) for each in capabilities.items()], queries, space, vectors, sizes)


def fit_weights(apis):
    """Those under which the right operations are likeliest, by changing one at a time."""

    def likelihood(weights):
        total = -PRIOR * float(((weights - START) ** 2).sum())
        for api in apis:
            api.ranker.weights = weights
            for query in (query for query in api.queries if query.relevant):
                matches = api.rank(api.ranker, query).matches
                odds = np.exp(SHARPNESS * np.array([match.score for match in matches]))
                total += np.log(1e-3 + odds[[match.name in query.relevant for match in matches]].sum() / odds.sum())
        return total

    weights = np.full(len(WEIGHTS), START, np.float32)
    for step in 0.08, 0.04, 0.02, 0.01:
        for change in step * np.eye(len(weights), dtype=np.float32):
            weights = max(weights, weights + change, weights - change, key=likelihood)
    return weights


def fit_calibration(basis, groups):
    """Every group of observations counts alike, whatever its size."""
    groups = [[each for each in group if each[0].evidence.basis is basis] for group in groups]
    rows, names, share = [each for group in groups for each in group], CALIBRATIONS[basis].weights, NO_FIT_SHARES[basis]
    features = np.array([[1, *(getattr(ranking.evidence, name) for name in names)] for ranking, _ in rows])
    labels, counts = np.array([bool(relevant) for _, relevant in rows]), []
    for group in groups:
        fits = sum(bool(relevant) for _, relevant in group)
        counts += [300 * ((1 - share) / fits if relevant else share / (len(group) - fits)) for _, relevant in group]
    weights, ridge = np.zeros(features.shape[1]), 0.03
    for _ in range(30):
        chances = 1 / (1 + np.exp(-features @ weights))
        curvature = (features.T * counts * chances * (1 - chances)) @ features + ridge * np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (counts * (labels - chances)) - ridge * weights)
    bias, *others = weights.round(2).tolist()
    return Calibration(bias, dict(zip(names, others, strict=True)), fit_sharpness(rows))


def fit_sharpness(observations):
    """The sharpness at which the first match's share best predicts that it is right."""
    answerable = [(ranking.matches, relevant) for ranking, relevant in observations if relevant]
    gaps = [np.array([m.score - matches[0].score for m in matches if m.confidence]) for matches, _ in answerable]
    right = np.array([matches[0].name in relevant for matches, relevant in answerable])

    def squared_error(sharpness):
        return np.mean((np.array([1 / np.exp(sharpness * gap).sum() for gap in gaps]) - right) ** 2)

    return float(min(range(4, 30), key=squared_error))


def calibrated(basis, corpora, weights):
    groups = [group for each in corpora for group in each.observations(weights, basis is not Basis.WORDS)]
    if basis is Basis.OPERATIONS:
        groups += [each.beside_foreign(corpora, weights) for each in corpora]
    return fit_calibration(basis, groups)


def leave_each_out(apis):
    print(intents.HEADING)
    rows = []
    for api in apis:
        others = [other for other in apis if other is not api]
        weights = fit_weights(others)
        calibration = calibrated(Basis.OPERATIONS, others, weights)
        api.ranker.weights, api.ranker.calibrations = weights, CALIBRATIONS | {Basis.OPERATIONS: calibration}
        rankings = [(query, api.rank(api.ranker, query)) for query in api.queries]
        own = [
            (query, [match.name for match in each.matches], each.fit >= DEFAULT_THRESHOLD) for query, each in rankings
        ]
        print(intents.line(f"{api.name} left out", own), flush=True)
        rows += own
    print(intents.line("all", rows))


async def main(folder):
    model, space = await load(DEFAULT_MODEL)

    async def api(where, name):
        loaded = datasets.load_api(folder, where, name)
        return await embedded(
            name, findable(parse_entries(loaded.catalog)[0]), loaded.queries, API_SAMPLES, model, space
        )

    async def tools(name):
        dataset = datasets.load(folder / "resolve", name)
        capabilities = {
            tool["name"]: Capability(kind="query", description=tool["description"], input=tool["input_schema"])
            for tool in dataset.tools
        }
        return await embedded(name, capabilities, dataset.queries, TOOL_SAMPLES, model, space)

    apis = [await api(folder / "intents", name) for name in datasets.api_names(folder, folder / "intents")]
    leave_each_out(apis)
    print("WEIGHTS", (weights := fit_weights(apis)).round(2))
    english = [await tools("metatool"), await tools("bfcl-live")]
    chinese = [await tools("acebench-zh"), await api(datasets.OWN_INTENTS, "go-admin-zh")]
    corpora = {Basis.TOOLS: english, Basis.OPERATIONS: apis, Basis.WORDS: english, Basis.CHARACTERS: chinese}
    for basis in Basis:
        print(f"{basis}: {calibrated(basis, corpora[basis], weights)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
