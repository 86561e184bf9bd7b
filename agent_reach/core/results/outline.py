"""The fields that a result has, learnt from a bounded sample of it. Arrays are passed through, as in a path."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.exact_json import Json
from agent_reach.core.results.records import Records, is_map

UNRANKED = 1 << 30
_RECORDS_SAMPLED = 10
_ITEMS_SAMPLED = 3
_MOST_VISITS = 4000


@dataclass(eq=False, slots=True, weakref_slot=True)
class Field:
    path: Path = ()  # from the record, or from the root for a field of the envelope
    # Weak, because a cycle would keep the samples, which may be whole files, until the collector next runs.
    parent: "Callable[[], Field | None]" = lambda: None
    in_list: bool = False
    children: dict[str, "Field"] = field(default_factory=dict)
    samples: list[Json] = field(default_factory=list)  # values that are neither containers nor blank

    rank: int = UNRANKED  # the best of its own and its descendants'
    exact: bool = False  # useless once cut short
    cut_size: str = ""  # of the first text that was cut short, measured once for all the views that are tried

    def child(self, key: str, in_list: bool) -> "Field":
        if key not in self.children:
            self.children[key] = Field((*self.path, key), weakref.ref(self), self.in_list or in_list)
        return self.children[key]

    def leaves(self) -> list["Field"]:
        own = [self] if self.samples or not self.children else []
        return own + [leaf for child in self.children.values() for leaf in child.leaves()]


class Outline:
    def __init__(self, value: Json, records: Records | None, offset: int) -> None:
        self.envelope, self.record = Field(), Field()
        self._records = records
        if records:
            self._learn(self.record, records.rows[offset : offset + _RECORDS_SAMPLED])
        self._learn(self.envelope, [value])

    def _learn(self, root: Field, values: list[Json]) -> None:
        # Breadth first, so that it is the deepest fields that go unseen.
        queue = deque((root, value, False) for value in values)
        visits_left = _MOST_VISITS
        while queue:
            here, value, in_list = queue.popleft()
            if not isinstance(value, (dict, list)):
                if value is not None and value != "":
                    here.samples.append(value)
                    here.in_list |= in_list
            elif visits_left > 0 and not (self._records and value is self._records.container):
                if isinstance(value, list):
                    below = [(here, item, True) for item in value[:_ITEMS_SAMPLED]]
                elif is_map(value):
                    below = [(here.child(ANY_KEY, True), item, True) for item in islice(value.values(), _ITEMS_SAMPLED)]
                else:
                    below = [(here.child(key, in_list), member, False) for key, member in value.items()]
                visits_left -= sum(member is not None for _, member, _ in below)
                queue.extend(below)
