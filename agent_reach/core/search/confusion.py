"""Finds capabilities that are easily confused: asked for in one's own words, the other scores nearly as well."""

from collections.abc import Mapping

from agent_reach.catalog.model import Capability
from agent_reach.core.search.passages import MAX_TEXT
from agent_reach.core.search.ranker import Ranker
from agent_reach.core.search.text import normalise

LIKENESS = 0.75
MAX_PAIRS = 100
_RIVALS = 4


def confusable(ranker: Ranker, capabilities: Mapping[str, Capability]) -> list[tuple[str, str, float]]:
    """Two names and their likeness, the likeliest first."""
    vectors = ranker.summaries.by_text()
    pairs: dict[tuple[str, str], float] = {}
    for position, entry in enumerate(ranker.entries):
        description = normalise(capabilities[entry.name].description[:MAX_TEXT])
        matches = ranker.rank(description, vectors.get(position, b"")).matches
        own = next((match.score for match in matches if match.name == entry.name), 0.0)
        for rival in matches[:_RIVALS]:
            if rival.name != entry.name and rival.score > max(LIKENESS * own, 0):
                pair = min(entry.name, rival.name), max(entry.name, rival.name)
                pairs[pair] = max(pairs.get(pair, 0), rival.score / max(own, rival.score))
    return [(*pair, pairs[pair]) for pair in sorted(pairs, key=lambda pair: -pairs[pair])[:MAX_PAIRS]]
