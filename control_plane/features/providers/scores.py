"""Chooses among a capability's instances, by how they have done and how busy they are."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

_MEMORY = 0.8  # the weight of the past in an average
_LEAST_SUCCESS = 0.1  # so that an instance which has failed is still tried now and then
_SAME_SPEED = 0.02  # seconds; a smaller difference is noise
FAILURES_TO_REPLACE = 3


@dataclass(slots=True)
class Score:
    success: float = 1.0
    seconds: float | None = None  # of its successes, since failing fast is no merit
    failures_in_a_row: int = 0

    def note(self, succeeded: bool, seconds: float) -> None:
        self.success = _MEMORY * self.success + (1 - _MEMORY) * succeeded
        self.failures_in_a_row = 0 if succeeded else self.failures_in_a_row + 1
        if succeeded:
            self.seconds = seconds if self.seconds is None else _MEMORY * self.seconds + (1 - _MEMORY) * seconds


def choose(scores: Mapping[str, Score], loads: Mapping[str, int], chance: random.Random) -> str:
    """At random, in proportion to merit. An instance that has not been timed is taken to be as fast as the best."""
    best = min((score.seconds for score in scores.values() if score.seconds is not None), default=0.0)
    weights = [
        max(score.success, _LEAST_SUCCESS) ** 2 / ((score.seconds or best) + _SAME_SPEED) / (loads[name] + 1) ** 2
        for name, score in scores.items()
    ]
    return chance.choices(list(scores), weights)[0]
