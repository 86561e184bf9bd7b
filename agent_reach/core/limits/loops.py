"""Notices a run that makes the same call over and over, and gets the same answer. The time is passed in."""

from collections import OrderedDict, deque
from typing import NamedTuple

WINDOW = 10  # calls, counting the one that is being checked
REPEATS = 3  # identical calls with identical answers, after which the next is refused
PAUSE = 60.0  # seconds for which a loop is refused; the answer may have changed by then
MAX_RUNS = 4096  # the least recently active is forgotten


class Seen(NamedTuple):
    question: int  # a hash
    answer: int  # a hash
    time: float
    acted: bool  # the call was an action, and succeeded


class History:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, deque[Seen]] = OrderedDict()

    def wait(self, run_id: str, question: int, now: float) -> float:
        """For how long this call would be a loop. Zero if it is none."""
        same = [seen for seen in self._runs.get(run_id, ()) if seen.question == question][-REPEATS:]
        if len(same) < REPEATS or len({seen.answer for seen in same}) > 1:
            return 0.0
        return max(0.0, same[-1].time + PAUSE - now)

    def add(self, run_id: str, seen: Seen) -> None:
        if run_id in self._runs:
            self._runs.move_to_end(run_id)
        else:
            self._runs[run_id] = deque(maxlen=WINDOW - 1)
            if len(self._runs) > MAX_RUNS:
                self._runs.popitem(last=False)
        self._runs[run_id].append(seen)

    def changed(self, run_id: str) -> None:
        """The run has acted, so its queries and its failed actions may now have other answers."""
        if run := self._runs.get(run_id):
            self._runs[run_id] = deque((seen if seen.acted else seen._replace(question=0) for seen in run), run.maxlen)
