"""Which values of a call need trust, and which it sends."""

import base64
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from agent_reach.catalog.model import Capability
from agent_reach.catalog.paths import ANY_KEY, Path
from agent_reach.common.built_ins import RUN
from agent_reach.common.exact_json import Json, JsonObject
from agent_reach.core.params.intake import Intake
from agent_reach.core.untrusted.values import (
    MAX_VALUE_LENGTH,
    Wording,
    addresses_in,
    exact,
    links_in,
    loose,
    scalars_in,
    words_in,
)

MAX_CHECKED_VALUES = 1000  # in one call. One with more is held.
MAX_SENT_WORDS = 1000


def is_checked(name: str, capability: Capability) -> bool:
    """A script is not, because each of its calls is."""
    return name != RUN and (capability.is_action or capability.guarded is not None)


class Target(NamedTuple):
    """A value that says where a call goes, or what it acts on."""

    path: Path
    value: Json
    is_link: bool = False


def approved_among(targets: list[Target]) -> list[Json]:
    """The values that an approval makes trusted. To approve a channel is not to approve a link in its name."""
    names = (each.value for each in targets if not each.is_link and isinstance(each.value, str))
    inside = set(chain.from_iterable(map(links_in, names)))
    return [each.value for each in targets if not (each.is_link and each.value in inside)]


class Sent(NamedTuple):
    """A call's values in their loose spelling, but for the user's own."""

    whole: set[str]  # with the links and e-mail addresses in its texts
    words: set[str]  # which an upstream may pick out of a text, as it does a mention


class Guard:
    """One capability's parameters, as the rule sees them."""

    def __init__(self, capability: Capability, intake: Intake, bound: Collection[str]) -> None:
        self._capability, self._intake, self._bound = capability, intake, bound

    def targets(self, params: JsonObject, wording: Wording) -> list[Target]:
        """Those that are not the user's own, each once. It stops at one more than `MAX_CHECKED_VALUES`."""
        chosen, found = self._chosen(params), dict[str, Target]()
        guarded = (each for path in self._capability.guarded or () for each in self._guarded(chosen, path.keys, ()))
        links = (
            Target((name,), link, is_link=True)
            for name, value in chosen.items()
            for text in scalars_in([name, value], keys=True)
            if isinstance(text, str)
            for link in links_in(text)
        )
        for target in chain(guarded, links):
            if (key := exact(target.value)) and key not in found and not wording.has(target.value):
                found[key] = target
                if len(found) > MAX_CHECKED_VALUES:
                    break
        return list(found.values())

    def sent(self, params: JsonObject, wording: Wording) -> Sent:
        values = [each for each in scalars_in(list(self._chosen(params).values()), keys=True) if each is not True]
        texts = [each for each in values if isinstance(each, str)]
        whole = {each for each in values if not isinstance(each, str) or len(each) <= MAX_VALUE_LENGTH}
        whole.update(chain.from_iterable(map(addresses_in, texts)))
        words = set(islice(chain.from_iterable(map(words_in, texts)), MAX_SENT_WORDS))
        return Sent(*({loose(each) for each in found if not wording.has(each)} - {""} for found in (whole, words)))

    def _chosen(self, params: JsonObject) -> JsonObject:
        """Without what the catalog or the agent's code filled in, and with each file as its text."""
        declared = self._capability.parameters
        chosen = {
            name: value
            for name, value in params.items()
            if name not in self._bound
            and not (isinstance(schema := declared.get(name), dict) and schema.get("default") == value)
        }
        return self._intake.files.changed(chosen, _file_text) if self._intake.files else chosen

    def _guarded(self, value: Json, rest: Path, path: Path) -> Iterator[Target]:
        if isinstance(value, list):
            for item in value:
                yield from self._guarded(item, rest, path)
        elif isinstance(value, dict):
            for key, member in value.items():
                if not rest and key not in self._declared_names:  # as in a map from recipients to amounts
                    yield Target(path, key)
                if not rest or rest[0] in (key, ANY_KEY):
                    yield from self._guarded(member, rest[1:], (*path, key))
        elif value is not None:  # also where the path expects an object, as a recipient may be either
            yield Target(path, value)

    @cached_property
    def _declared_names(self) -> set[Json]:
        return set(scalars_in(self._capability.input, keys=True))


def _file_text(value: Json, _: object) -> Json:
    with suppress(ValueError, TypeError):
        return base64.b64decode(value + "==", altchars=b"-_").decode(errors="replace")
    return value
