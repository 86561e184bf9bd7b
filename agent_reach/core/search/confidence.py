"""Turns scores into probabilities.

A candidate's confidence is the chance that anything in the catalog fits, times its share among the candidates. So two
equally good tools have half the confidence each, without that being taken for "nothing fits". The coefficients come
from `benchmarks/resolve/calibrate.py`, which fits them over catalogs of many sizes.
"""

import math
from dataclasses import dataclass

import numpy as np

from agent_reach.core.search.postings import Floats


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known of the best match."""

    meaning: float  # its similarity to the intent, with examples and `not_for` applied
    coverage: float  # the share of the intent that its words account for
    bm25: float
    capabilities: int  # the more there are, the better a chance resemblance gets

    @property
    def features(self) -> tuple[float, ...]:
        return 1.0, self.meaning, self.coverage, math.log1p(self.bm25), math.log(self.capabilities)


@dataclass(frozen=True, slots=True)
class Calibration:
    weights: tuple[float, ...]  # of a logistic model over `Evidence.features`
    sharpness: float  # of the softmax over scores

    def fit(self, evidence: Evidence) -> float:
        logit = sum(weight * feature for weight, feature in zip(self.weights, evidence.features, strict=True))
        return (1 + math.tanh(logit / 2)) / 2

    def shares(self, scores: Floats) -> Floats:
        odds = np.exp(self.sharpness * (scores - scores.max()))
        shares: Floats = odds / odds.sum()
        return shares


WITH_VECTORS = Calibration((-1.62, 9.85, 3.28, 0.22, -0.29), 18.0)
WORDS_ALONE = Calibration((-1.04, 1.9, 2.38, 1.22, -0.42), 16.0)
