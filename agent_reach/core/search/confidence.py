"""Turns scores into probabilities.

A candidate's confidence is the chance that anything in the catalog fits, times its share among the candidates. So two
equally good tools have half the confidence each, without that being taken for "nothing fits". The coefficients come
from `benchmarks/resolve/calibrate.py`, which fits them over catalogs of many sizes.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from agent_reach.core.search.postings import Floats


class Basis(Enum):
    """What a match rests on. The same evidence is worth more on one basis than on another."""

    TOOLS = auto()  # vectors, among tools that each have a subject of their own
    OPERATIONS = auto()  # vectors, among the operations of an API, where a near miss shares its nouns with the intent
    WORDS = auto()  # words alone
    CHARACTERS = auto()  # Chinese characters, of which any two texts share some


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known of the best match."""

    basis: Basis
    meaning: float  # its similarity to the intent, with examples and `not_for` applied
    coverage: float  # the share of the intent that its words account for
    repeated: float  # the share of its title, or of a tag or an example, that the intent repeats
    unexplained: float  # the share of a command's verb and object that its heading lacks
    other_verb: float  # 1 if it makes another kind of change than the one that is asked for
    diluted: float  # `meaning`, times the root of the share of the intent that is values, which make it less alike
    bm25: float  # as a logarithm, like the next two
    length: float  # of the intent
    capabilities: float  # the more there are, the better a chance resemblance gets


@dataclass(frozen=True, slots=True)
class Calibration:
    bias: float
    weights: dict[str, float]  # of a logistic model over fields of `Evidence`
    sharpness: float  # of the softmax over scores

    def fit(self, evidence: Evidence) -> float:
        logit = self.bias + sum(weight * getattr(evidence, name) for name, weight in self.weights.items())
        return (1 + math.tanh(logit / 2)) / 2

    def shares(self, scores: Floats) -> Floats:
        odds = np.exp(self.sharpness * (scores - scores.max()))
        shares: Floats = odds / odds.sum()
        return shares


CALIBRATIONS = {
    Basis.TOOLS: Calibration(-1.99, {"meaning": 10.48, "coverage": 3.55, "bm25": 0.25, "capabilities": -0.26}, 18.0),
    Basis.OPERATIONS: Calibration(
        -0.58,
        {
            "meaning": 4.89,
            "coverage": 2.46,
            "other_verb": -1.06,
            "unexplained": -1.44,
            "diluted": 10.14,
            "capabilities": -0.16,
        },
        18.0,
    ),
    Basis.WORDS: Calibration(-0.95, {"meaning": 1.87, "coverage": 2.34, "bm25": 0.84, "capabilities": -0.23}, 16.0),
    Basis.CHARACTERS: Calibration(1.5, {"bm25": 4.3, "repeated": 3.77, "length": -3.12, "capabilities": -0.18}, 19.0),
}
